"""What a release stored opens, whole, in every later one."""

import json
import shutil
from pathlib import Path

import pytest

from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.cards.pool import virtual_card
from presmoke.model.events import JOURNAL_FORMAT
from presmoke.record.journal import encode_json, read_journal

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = range(1, JOURNAL_FORMAT + 1)


def is_within(stored, read):
    if isinstance(stored, dict):
        return all(key in read and is_within(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(is_within, stored, read))
    return stored == read


def report_of(project, edit=lambda text: text, version=1):
    directory = shutil.copytree(FIXTURES / f"run-{version}", project.root / "run")
    journal = directory / "events.jsonl"
    journal.write_bytes(edit(journal.read_text()).encode())
    run = project.command("report", directory)
    run.directory = directory
    return run


@pytest.mark.parametrize("version", VERSIONS)
def test_no_field_of_a_stored_journal_is_lost(version):
    directory = FIXTURES / f"run-{version}"
    stored = [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]
    assert is_within(stored, json.loads(encode_json(read_journal(directory))))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_journal_gives_its_verdict_even_without_its_logs(project, version):
    run = report_of(project, version=version).assert_all_agree(1)
    assert vars(run.report.summary) == {"PASS": 9, "FAIL": 1, "SKIP": 2}
    assert run.quarantined == [1]


def test_unknown_events_and_fields_a_bom_and_crlf_change_nothing(project):
    def edit(text):
        text = text.replace('"time":', '"later":1,"time":') + '{"event":"later","time":1}\n\n'
        return "\ufeff" + text.replace("\n", "\r\n")

    assert report_of(project, edit).assert_all_agree(1).report.summary.PASS == 9


def test_a_newer_format_is_refused(project):
    run = report_of(project, lambda text: text.replace('"format":1', '"format":99', 1))
    assert run.code == 2 and "format 99 needs a newer presmoke" in run.stderr


def test_a_stored_note_on_a_card_is_read(tmp_path):
    shutil.copy(FIXTURES / "card-1.note", tmp_path / "virtual-0.note")
    note = Notes(LockDir(tmp_path)).read(virtual_card(0))
    assert note.quarantined_at and note.evidence.startswith("vector/add01 and vector/add03")
