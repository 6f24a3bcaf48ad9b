"""The output of npu-smi, as drivers of many versions print it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from presmoke.accel.ascend.npu_smi import error_line, parse_info, parse_list, parse_map
from tests.support.npu_smi import info_table, map_table
from tests.support.samples import SAMPLES, needs_samples

quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def samples():
    expected = json.loads((SAMPLES / "npu-smi" / "expected.json").read_text())
    return [((SAMPLES / "npu-smi" / name).read_text(), want) for name, want in expected.items()]


@needs_samples
@pytest.mark.parametrize(
    "reprint",
    [
        lambda text: text,
        lambda text: text.replace("\n", " \r\n\r\n"),
        lambda text: re.sub(r"  +", lambda gap: gap[0] * 2, text),
        lambda text: re.sub(r"  +", " ", text),
    ],
    ids=["as it is", "CRLF", "wider", "narrower"],
)
def test_every_real_output_reads_as_expected(reprint):
    for text, want in samples():
        text = reprint(text)
        if want["kind"] == "list":
            counts = [(card["npu_id"], card["chip_count"]) for card in want["cards"]]
            chips = [(chip.npu_id, chip.chip_id) for chip in parse_list(text)]
            assert chips == [(npu, chip) for npu, count in counts for chip in range(count)]
            continue
        chips = parse_map(text) if want["kind"] == "map" else parse_info(text)
        for chip, device in zip(chips, want["devices"], strict=True):
            device.pop("device_column", None)
            device["physical_id"] = device.pop("phy_id", None)
            found = {name: getattr(chip, name) for name in device}
            assert {**found, "pids": list(chip.pids)} == device
        if want["error"]:
            assert error_line(text) == want["error"]


@needs_samples
def test_the_cards_command_shows_every_real_output(project):
    project.program("npu-smi", '[ $# = 1 ] && cat "$NOTES/info"')
    for text, want in (sample for sample in samples() if sample[1]["kind"] in ("info", "error")):
        (project.notes / "info").write_text(text)
        shown = json.loads(project.command("cards", "--json").stdout)
        assert shown["error"] == want["error"]
        assert [card["id"] for card in shown["cards"]] == list(range(len(want["devices"])))
        for card, device in zip(shown["cards"], want["devices"], strict=True):
            assert all(card[name] == device[name] for name in card.keys() & device.keys())


@quickly
@given(
    memory=st.dictionaries(st.integers(0, 40000), st.integers(0, 65536), max_size=16),
    pids=st.lists(st.integers(1, 2**22), max_size=3, unique=True),
)
def test_a_table_reads_back_as_it_was_written(memory, pids):
    text = info_table(memory, memory=memory, pids=dict.fromkeys(memory, pids))
    found = [(chip.npu_id, chip.memory_used_mb, list(chip.pids)) for chip in parse_info(text)]
    assert found == [(npu, used, pids) for npu, used in memory.items()]
    assert [(c.logic_id, c.npu_id) for c in parse_map(map_table(memory))] == list(enumerate(memory))


@quickly
@given(
    start=st.integers(0, 1500), length=st.integers(0, 300), junk=st.text("|/ \n09-²NA", max_size=9)
)
def test_a_damaged_table_never_raises_or_invents_chips(start, length, junk):
    text = info_table([0, 4], pids={4: [77]}) + map_table([0, 4])
    damaged = text[:start] + junk + text[start + length :]
    assert len(parse_info(damaged)) <= 2 and len(parse_map(damaged)) <= 3
    assert error_line(damaged)
