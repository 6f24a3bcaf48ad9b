"""What a release stored opens, whole, in every later one."""

import json
import re
import shutil
from pathlib import Path

import pytest

from presmoke.accel.virtual import virtual_card
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.model.events import JOURNAL_FORMAT
from presmoke.record.journal import encode_json, read_journal
from presmoke.util.errors import PresmokeError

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


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.iterdir() if path.is_dir()))
def test_no_field_of_a_stored_journal_is_lost(name):
    directory = FIXTURES / name
    stored = [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]
    assert is_within(stored, json.loads(encode_json(read_journal(directory))))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_journal_gives_its_verdict_even_without_its_logs(project, version):
    run = report_of(project, version=version).assert_all_agree(1)
    assert vars(run.report.summary) == {"PASS": 9, "FAIL": 1, "SKIP": 2}
    assert run.quarantined == [1]


@pytest.mark.parametrize(("name", "code"), [("run-0.2", 1), ("stopped-0.2", 143)])
def test_a_run_of_version_0_2_keeps_the_outcomes_and_the_blame_that_it_had(project, name, code):
    directory = shutil.copytree(FIXTURES / name, project.root / "run")
    run = project.command("report", directory)
    run.directory = directory
    run.assert_all_agree(code)
    stored = json.loads((directory / "outcomes.json").read_text())
    assert is_within(stored, json.loads(run.read("report.json"))["results"])


def test_a_run_that_version_0_2_stopped_resumes(project):
    directory = shutil.copytree(FIXTURES / "stopped-0.2", project.root / "run")
    project.case("first")
    slow = 'touch "$NOTES/began"; [ -e "$NOTES/go" ] || sleep 99'
    project.case("slow", run=slow, after=["first"])
    (project.notes / "go").touch()
    resumed = project.run(resume=directory).assert_all_agree(0)
    assert [len(resumed[name].attempts) for name in ("first", "slow")] == [1, 2]


def test_unknown_events_and_fields_a_bom_and_crlf_change_nothing(project):
    def edit(text):
        text = text.replace('"time":', '"later":1,"time":') + '{"event":"later","time":1}\n\n'
        return "\ufeff" + text.replace("\n", "\r\n")

    assert report_of(project, edit).assert_all_agree(1).report.summary.PASS == 9


def test_a_newer_format_is_refused(project):
    run = report_of(project, lambda text: text.replace('"format":1', '"format":99', 1))
    assert run.code == 2 and "format 99 needs a newer presmoke" in run.stderr


@pytest.mark.parametrize("name", ["card-1.note", "card-0.2.note"])
def test_a_stored_note_on_a_card_is_read(tmp_path, name):
    shutil.copy(FIXTURES / name, tmp_path / "virtual-0.note")
    note = Notes(LockDir(tmp_path)).read(virtual_card(0))
    assert (
        note.quarantined_at
        and note.evidence == json.loads((FIXTURES / name).read_text())["evidence"]
    )


def test_a_run_that_the_first_release_stopped_opens_with_its_trials_and_resumes(project):
    directory = shutil.copytree(FIXTURES / "stopped-1", project.root / "run")
    run = project.command("report", directory)
    run.directory = directory
    run.assert_all_agree(143)
    assert {"trial", "confirm"} <= {event["purpose"] for event in run.events("stage_started")}
    assert [attempt.cards for attempt in run["case01"].attempts] == [[1], [0], [1], [0]]
    assert (run["case01"].blame, run.quarantined) == ("card", [1])

    note = 'echo "$PRESMOKE_CASE" >> "$NOTES/ran"'
    ids = project.cases(6, run=note)
    project.case("broken", run=note)
    project.case("slow", run=note, after=[*ids, "broken"])
    project.case("waiting", run=note, needs=["slow"])
    refused = project.run(resume=directory, werror=True)
    assert refused.code == 2 and "its --werror was off" in refused.stderr
    resumed = project.run(resume=directory).assert_all_agree(1)
    assert project.noted("ran") == ["slow", "waiting"] and not resumed.report.partial
    assert [case for case, status in resumed.statuses.items() if status != "PASS"] == ["broken"]
    assert "did not record its CANN" in resumed.stderr


@pytest.mark.parametrize("time", ['"noon"', "null", "-1", "1e300"])
@pytest.mark.parametrize("index", [2, -1])
def test_a_time_that_is_none_is_refused_with_its_line(tmp_path, time, index):
    lines = (FIXTURES / "run-1/events.jsonl").read_text().splitlines()
    lines[index] = re.sub(r'"time":[\d.]+', f'"time":{time}', lines[index])
    (tmp_path / "events.jsonl").write_text("\n".join(lines) + "\n")
    with pytest.raises(
        PresmokeError, match=rf"events.jsonl: line {index % len(lines) + 1}: .*time"
    ):
        read_journal(tmp_path)


@pytest.mark.parametrize("log_file", ["../secret", "/etc/passwd", "probes/../../secret"])
def test_the_log_of_a_check_cannot_lie_outside_the_run(project, log_file):
    check = {"event": "card_checked", "time": 1, "host": "ci-1", "card": 0, "kind": "probe"}
    line = json.dumps({**check, "status": "FAIL", "log_file": log_file})
    run = report_of(project, lambda text: f"{text}{line}\n")
    assert run.code == 2 and "is not the name of a file" in run.stderr
