"""Each way to install, with no index, all the way to a green gate."""

import json
import subprocess
import sys

import pytest

from tests.bootstrap.checkouts import BARE_PYTHON, Checkout, offline

SUITE = """
[[suite]]
name = "own"
list = "echo scripts"
run = 'test "${PYTHONPATH#*:}" = "$PRESMOKE_ITEM"'
"""


def assert_green(stdout, project):
    assert stdout.splitlines()[-1] == "execute samples success"
    [report] = project.glob("presmoke_reports/presmoke_*/report.json")
    report = json.loads(report.read_text())
    assert report["summary"]["PASS"] >= 14
    assert all(card["virtual"] for card in report["cards"])


@pytest.mark.needs("cc")
def test_a_fresh_clone_sets_itself_up_from_a_wheelhouse_and_passes(tmp_path, wheelhouse):
    checkout = Checkout(tmp_path, wheelhouse)
    result = checkout.run("--arch", "dav-2201")
    assert result.returncode == 0, result.stdout + result.stderr
    assert_green(result.stdout, checkout.path)

    project = tmp_path / "project"
    project.mkdir()
    assert "run_presmoke.py --cards virtual:4" in checkout.run("init", cwd=project).stdout
    result = checkout.run("--cards", "virtual:2", cwd=project)
    assert result.returncode == 0, result.stdout + result.stderr
    assert_green(result.stdout, project)


@pytest.mark.needs("cc")
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.needs("git"))])
def test_an_installed_presmoke_runs_the_gate_a_suite_and_doctor(tmp_path, wheelhouse, source):
    environment = {**offline(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheelhouse)}

    def run(*command, cwd):
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    checkout = Checkout(tmp_path).path
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path / "dist", ".", cwd=checkout)
        [requirement] = (tmp_path / "dist").glob("presmoke-*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
            run("git", *command, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}"
    run(BARE_PYTHON, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(*pip, "--python", "venv/bin/python", "install", "--no-compile", requirement, cwd=tmp_path)
    checkout.rename(tmp_path / "gone")

    project, presmoke = tmp_path / "project", tmp_path / "venv/bin/presmoke"
    (project / "scripts/presmoke").mkdir(parents=True)
    (project / "scripts/presmoke/__init__.py").write_text("raise SystemExit('the wrong presmoke')")
    environment["PYTHONPATH"] = "scripts"  # As asc-devkit's docs have it.
    run(presmoke, "init", cwd=project)
    (project / "presmoke.toml").write_text(SUITE)
    assert_green(run(presmoke, "--cards", "virtual:2", cwd=project), project)
    [junit] = project.glob("presmoke_reports/presmoke_*/junit.xml")
    assert "own/scripts" in junit.read_text()

    probe = ["--cards", "virtual:2", "--probe", "true"]
    checks = json.loads(run(presmoke, "doctor", "--json", *probe, cwd=project))["checks"]
    assert [check["status"] for check in checks if "probe" in check["name"]] == ["ok", "ok"]
