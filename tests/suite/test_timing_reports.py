"""Files of timings, as --schedule-report and --shard-timings read them."""

import contextlib
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from presmoke.model.case import CaseKey, Timing
from presmoke.record.timing_reports import read_timings
from presmoke.util.errors import PresmokeError
from tests.settings.helpers import seeded
from tests.support.samples import SAMPLES, needs_samples

TABLE = "example\tsteps\na\tclean:1s; build:2.0s; run:4s/npu/wait=9s; verify:8s/rc=1\n"


def report(example="a", kind="run", duration_s=1):
    steps = [{"kind": kind, "duration_s": duration_s}]
    return json.dumps({"results": [{"example": example, "steps": steps}]})


def read(directory, text):
    (directory / "timings").write_bytes(text.encode())
    return read_timings(directory / "timings", "dav-2201", virtual=None)


def test_a_table_from_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    saved = "\ufeff\r\n" + TABLE.replace("\t", " \t").replace("\n", "\t\r\n\r\n")
    assert read(tmp_path, saved) == read(tmp_path, TABLE) == {CaseKey("a", "npu"): Timing(3, 4)}


@needs_samples
def test_the_shell_scripts_report_and_table_agree():
    (table,) = (SAMPLES / "legacy-run").glob("**/ALL_CASE_TIMINGS.tsv")
    from_table = read_timings(table, "dav-2201", virtual=False)
    reports = table.parent.glob("full*/results/report.json")
    from_json = {k: t for r in reports for k, t in read_timings(r, "dav-2201", False).items()}
    key = CaseKey("basic/fail_verify", "npu")
    assert from_table[key].total == pytest.approx(from_json[key].total, abs=0.01)


@pytest.mark.parametrize(
    "text",
    [
        *(report(duration_s=value) for value in (-1, 1e308, 10**400, math.nan, "1", None)),
        report(kind=["run"]),
        report(example="\ud800"),
        report()[:-9],
        "[" * 100_000,
        '{"results": 3}',
        "",
        *(TABLE.replace("4s", value) for value in ("1.2.3s", "infs", "-4s", "9" * 400 + "s")),
        TABLE[:-30],
    ],
    ids=lambda text: ascii(text[-40:]),
)
def test_a_damaged_file_is_refused_by_name(tmp_path, text):
    with pytest.raises(PresmokeError, match="timings: not a report with timings: "):
        read(tmp_path, text)


@seeded
@given(
    st.sampled_from([TABLE, report()]), st.integers(0, 80), st.integers(0, 3), st.text(max_size=4)
)
def test_any_damage_gives_a_refusal_or_usable_figures(tmp_path_factory, text, at, cut, inserted):
    with contextlib.suppress(PresmokeError):
        timings = read(tmp_path_factory.getbasetemp(), text[:at] + inserted + text[at + cut :])
        assert all(0 <= timing.total < 1e10 for timing in timings.values())
