"""--template-dir."""

import jinja2
import pytest

from presmoke.report import rendering
from tests.reports.journals import Story


@pytest.fixture
def run_dir(tmp_path):
    return Story(tmp_path / "run").case("<b>|", rc=1).write()


def test_a_team_replaces_extends_and_restyles_templates(project, run_dir):
    project.write("theirs/markdown/verdict.md.j2", "Ours: {{ run.failures[0].case.id }}\n")
    project.write("theirs/page/page.css", "body { color: teal; }")
    project.write(
        "theirs/report.html.j2",
        '{% extends "bundled/report.html.j2" %}'
        "{% block header %}<p>Ask about {{ run.failures[0].case.id }}</p>{% endblock %}",
    )
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": project.root / "summary.md"}
    done = project.command("report", run_dir, template_dir="theirs", env=env)
    assert "warning" not in done.stderr
    for markdown in ((run_dir / "FINAL_REPORT.md").read_text(), project.read("summary.md")):
        assert "Ours: &lt;b&gt;\\|\n" in markdown and "## Causes" in markdown
    page = (run_dir / "report.html").read_text()
    assert "<p>Ask about &lt;b&gt;|</p>" in page and "color: teal" in page and '"cases":[' in page


RELEASED_VALUES = """
run.verdict.value run.counts.FAIL run.start.plan.arch run.directory run.ended run.elapsed_s
run.exit_code run.problems run.warnings run.is_virtual run.is_partial run.nothing_ran run.hosts
run.flaky run.cards["ci-1",0].card.id headline notes max_causes costs dearest analyses
result.case.label result.status.value result.reason result.flaky result.evidence result.duration_s
faults[result.blame] attempt.number attempt.purpose attempt.status attempt.reason attempt.rc
attempt.files.log attempt.codes attempt.analysis attempt.failing_step.command
attempt.steps[-1].stage attempt.steps[-1].end.cpu_s place(attempt.host,attempt.cards)
causes[0].headline causes[0].stage causes[0].blame causes[0].headlines[causes[0].first]
cards[0][0].state cards[0][0].busy_s cards[0][0].passed cards[0][0].evidence cards[0][1]
reproduce(causes[0].results[0]) excerpt(result) explain_codes(result.attempts[0])
"""


def test_a_template_for_the_first_release_finds_all_its_values(project, run_dir):
    values = "".join(f"{{{{ {value} }}}}\n" for value in RELEASED_VALUES.split())
    names = "{% set result = run.results[0] %}{% set attempt = result.deciding %}"
    project.write("theirs/FINAL_REPORT.md.j2", names + values + "{{ result in run.failures }}")
    done = project.command("report", run_dir, template_dir="theirs")
    text = (run_dir / "FINAL_REPORT.md").read_text()
    assert "warning" not in done.stderr and text.startswith("FAIL\n1\ndav-2201\n")
    assert text.endswith("True")


def test_a_syntax_error_is_refused_before_anything_runs(project):
    project.case("add", run="touch $NOTES/ran")
    project.write("theirs/FINAL_REPORT.md.j2", "fine\n{% if %}")
    run = project.run(template_dir="theirs")
    assert run.code == 2 and "FINAL_REPORT.md.j2: line 2" in run.stderr
    assert not (project.notes / "ran").exists()


def test_a_template_that_fails_costs_only_a_warning(project, run_dir):
    project.write("theirs/FINAL_REPORT.md.j2", "{{ no_such_value }}")
    done = project.command("report", run_dir, template_dir="theirs")
    assert done.code == 1 and "'no_such_value' is undefined; the bundled" in done.stderr
    assert "`FAIL`: `1`" in (run_dir / "FINAL_REPORT.md").read_text()


def test_a_misspelt_name_gets_a_hint(project, run_dir):
    project.write("theirs/FINAL_REPORT.md", "")
    done = project.command("report", run_dir, template_dir="theirs")
    assert 'did you mean "FINAL_REPORT.md.j2"' in done.stderr


def test_a_template_is_compiled_once_and_again_if_its_copy_is_damaged(tmp_path, monkeypatch):
    compiled, compile_template = [], jinja2.Environment.compile
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.setattr(rendering, "cache_from_source", lambda _: tmp_path / "templates.pyc")
    monkeypatch.setattr(
        jinja2.Environment, "compile", lambda *a: compiled.append(a[2]) or compile_template(*a)
    )

    def render():
        return rendering.Renderer(None, print).render("suggestions.md.j2", {"suggestions": []})

    assert render() == render() and len(compiled) == 1
    (copy,) = tmp_path.iterdir()
    copy.write_bytes(copy.read_bytes()[:20])
    assert "None." in render() and len(compiled) == 2
