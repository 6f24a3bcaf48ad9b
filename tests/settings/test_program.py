"""Settings as the real program takes them, and as the docs show them."""

import re
import subprocess

import pytest

from presmoke.settings.reference import with_fresh_tables
from presmoke.settings.table import OPTIONS
from presmoke.suite.keys import KEYS
from tests.support.samples import CHECKOUT


def test_the_page_on_settings_is_in_step_with_the_table():
    page = (CHECKOUT / "docs/settings.md").read_text()
    assert page == with_fresh_tables(page), "run python -m presmoke.settings.reference --write"


def test_the_page_on_cases_has_every_key():
    page = (CHECKOUT / "docs/cases.md").read_text()
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", page, re.MULTILINE))
    assert [key for key in KEYS if f"`{key}`" not in first_cells] == []


def test_help_shows_the_usual_flags_and_help_all_every_one(project):
    screen = project.command("--help").stdout
    lines = screen.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert screen.index("  status ") < screen.index("--cards") < screen.index("--help-all")
    words = set(re.findall(r"--[a-z-]+", project.command("--help-all").stdout))
    assert {option.flag for option in OPTIONS.values()} | {"--no-deps", "--results"} <= words


def test_bash_completes_commands_and_flags(project):
    script = project.command("completion", "bash").stdout
    (function,) = re.findall(r"^complete .*-F (\S+)", script, re.MULTILINE)
    for words in ("presmoke sta", "presmoke --card-wait", "presmoke logs --fol"):
        script += f"\nCOMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; {function}"
        script += '; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["status", "--card-wait-timeout", "--follow"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--timout=3"], 'did you mean "--timeout"'), (["--shard", "3/2"], "--shard: '3/2'")],
)
def test_a_bad_flag_stops_the_gate_with_exit_code_2(project, arguments, message):
    project.case("add")
    run = project.run(*arguments)
    assert run.code == 2 and message in run.stderr and not run.directory.exists()
    assert run.stderr.splitlines()[-1] == "execute samples failed"


def test_a_job_that_sets_only_the_shell_scripts_variables_runs(project):
    shown = "$PRESMOKE_ARCH $PRESMOKE_MODE $PRESMOKE_WERROR $PRESMOKE_MAKE_JOBS $PRESMOKE_STATE_DIR"
    project.runner("add", run=f'echo {shown} $ASCEND_RT_VISIBLE_DEVICES >> "$NOTES/seen"')
    variables = {
        "PROJECT_ROOT": project.root,
        "ARCH": "dav-3510",
        "MODES": "NPU",
        "PRIMARY_CARD": 5,
        "MAKE_JOBS": 3,
        "PRESMOKE_WERROR": 1,
        "PRESMOKE_SHARED_STATE_DIR": "state",
        "OUT_ROOT": "out 输出",
        "REPORT_FORMAT": "console",
        "LANG": "C",
    }
    run = project.run(
        "--log-dir=logs", env=variables, out=None, cards=None, popen={"cwd": project.host}
    )
    run.directory = project.host / "out 输出"
    run.assert_all_agree(0)
    assert project.noted("seen") == [f"dav-3510 npu 1 3 {project.host}/state 5"]
    assert (project.host / "logs/stages/add__npu__run.log").is_file()


def test_the_longest_time_limits_can_be_waited_for(project):
    project.case("add", build="true")
    limits = [option for option in OPTIONS.values() if option.metavar == "S"]
    project.run(*(f"{option.flag}=1e9" for option in limits)).assert_all_agree(0)
