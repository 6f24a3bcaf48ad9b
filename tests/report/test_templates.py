"""--template-dir."""

from pathlib import Path

import jinja2
import pytest

from presmoke.report import rendering
from presmoke.report.markdown import final_report
from presmoke.report.templates import Templates
from tests.report.journals import Story, eventful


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


def test_a_users_template_renders_as_in_the_last_release(tmp_path):
    theirs = Path(__file__).parent / "fixtures/user-template"
    text = final_report(eventful(tmp_path / "run"), Templates(theirs, pytest.fail))
    assert text == (theirs / "expected.md").read_text()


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
    monkeypatch.setattr(
        "presmoke.util.jinja.cache_from_source", lambda _: tmp_path / "templates.pyc"
    )
    monkeypatch.setattr(
        jinja2.Environment, "compile", lambda *a: compiled.append(a[2]) or compile_template(*a)
    )

    def render():
        return rendering.Renderer(None, print).render("suggestions.md.j2", {"suggestions": []})

    assert render() == render() and len(compiled) == 1
    (copy,) = tmp_path.iterdir()
    copy.write_bytes(copy.read_bytes()[:20])
    assert "None." in render() and len(compiled) == 2
