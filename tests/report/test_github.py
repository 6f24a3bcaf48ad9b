"""Annotations and the step summary."""

import re
from urllib.parse import unquote

from tests.report.helpers import HOSTILE_ID
from tests.report.journals import Story


def commands(run):
    """What GitHub's runner would obey, by the rules of its ActionCommand.cs."""
    lines = re.split("[\r\n]", run.stdout + run.stderr)
    assert not [line for line in lines if re.search(r"##\w*\[", line)]
    found = []
    for line in lines:
        if match := re.match(r"\s*::(\S+?)(?: (.*?))?::(.*)", line):
            pairs = (pair.split("=", 1) for pair in (match[2] or "").split(",") if pair)
            found.append((match[1], {k: unquote(v) for k, v in pairs}, unquote(match[3])))
    return found


def on_github(project, directory, summary):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    return project.command("report", directory, env=env)


def test_a_case_cannot_issue_a_workflow_command(hostile_run):
    assert "add-mask::secret" in hostile_run.stdout and "stop-commands" in hostile_run.stdout
    ((name, properties, message),) = commands(hostile_run)
    assert (name, list(properties)) == ("error", ["title"])
    assert properties["title"] == f"{HOSTILE_ID.replace('##', '## ')} failed"
    assert message.startswith("=cmd|") and "\nreproduce: " in message


def test_a_cause_is_one_annotation_at_its_line_and_the_summary_is_appended(project, tmp_path):
    story = Story(tmp_path / "run")
    for case_id in ("add", "mul"):
        story.case(case_id, rc=1, output="/ci/ops/cases/../include/k.h:12:3: error: 100% wrong\n")
    summary = project.write("summary.md", "from an earlier command\n")
    run = on_github(project, story.write(), summary)
    ((_, properties, message),) = commands(run)
    assert properties == {
        "title": "add and 1 other case failed",
        "file": "include/k.h",
        "line": "12",
    }
    assert "error: 100% wrong\n" in message and "\nadd, mul\n" in message
    assert summary.read_text().startswith("from an earlier command\n# presmoke")
    assert "**FAIL**: 0 passed, 2 failed" in summary.read_text()
    assert run.stderr.splitlines()[-1] == "execute samples failed"


def test_a_bad_card_is_a_warning_and_so_is_a_summary_that_cannot_be_written(bad_card_run, project):
    run = on_github(project, bad_card_run.directory, project.root / "no/such/file")
    assert run.code == 0 and "warning: cannot write the step summary" in run.stderr
    assert {name for name, _, _ in commands(run)} == {"warning"}
    assert commands(run)[0][1] == {"title": "card 1 quarantined"}


def test_many_causes_stay_within_the_limits(project, tmp_path):
    story = Story(tmp_path / "run")
    for number in range(60):
        story.case(f"c{number}", rc=1, output=f"error: {'x' * number}\n" + "words " * 9000)
    summary = project.write("summary.md", "x" * (2**20 - 5000))
    assert len(commands(on_github(project, story.write(), summary))) == 10
    assert summary.stat().st_size <= 2**20 and "**FAIL**" in summary.read_text()


def test_elsewhere_there_are_no_commands(red_run):
    assert commands(red_run) == []


def test_the_step_summary_names_the_skips(hostile_run):
    skips = hostile_run.step_summary.partition("## Skips")[2]
    assert "\n| skips | " in skips and "\n| told | " in skips
