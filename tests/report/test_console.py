"""What a run prints, in a pseudo-terminal and in a CI log."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios

import pyte
import pytest

from presmoke.model.case import Stage
from presmoke.model.events import StageStarted
from presmoke.record.fold import RecordBuilder
from presmoke.report.console.output import spans
from presmoke.report.console.progress import seconds_left
from presmoke.report.console.summary import summary
from tests.report.journals import HOST, START, Story
from tests.support.project import wait_until

UNTIL_RELEASED = "until [ -e $NOTES/go ]; do sleep 0.05; done"


class Terminal:
    """The gate on a pseudo-terminal, as a person would see it."""

    def __init__(self, project, *arguments, columns=100, env=None, **options):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 60, columns, 0, 0))
        self.screen, self.raw = pyte.Screen(columns, 70), b""
        self._stream = pyte.ByteStream(self.screen)
        env, streams = {"TERM": "xterm", **(env or {})}, {"stdout": slave, "stderr": slave}
        self.run = project.start(*arguments, env=env, popen=streams, **options)
        os.close(slave)

    @property
    def text(self):
        select.select([self.master], [], [], 0.2)
        while select.select([self.master], [], [], 0)[0]:
            try:
                data = os.read(self.master, 65536)
            except OSError:
                break
            self.raw += data
            self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text, re.M | re.S), pattern)

    def finish(self, project):
        (project.notes / "go").touch()
        wait_until(lambda: self.text is not None and self.run.process.poll() is not None)
        text = self.text
        os.close(self.master)
        return text


def test_a_terminal_shows_each_card_and_a_failure_while_the_run_goes_on(project):
    project.case("slow/matmul", run=UNTIL_RELEASED)
    project.case("broken", build="seq 30; echo 'error: no such header'; exit 2")
    terminal = Terminal(project)
    terminal.wait_for(r"^card 0 +\d+\.\d+s slow/matmul\ncard 1 idle\n\[=+ +\] 1/2 in .*1 failed$")
    terminal.wait_for(r"FAIL .*broken: nonzero rc 2 in build\n.*\| 30\n +\| error: no such header")
    assert b"\x1b[1;31m" in terminal.raw and not terminal.screen.cursor.hidden

    text = terminal.finish(project)
    assert "idle\n" not in text and "] 1/2" not in text, "the panel is gone"
    assert text.count("PASS [") == text.count("FAIL [") == 1
    assert text.endswith("execute samples failed")


def test_the_second_run_has_an_estimate(project):
    project.case("add", run=UNTIL_RELEASED)
    first = Terminal(project)
    first.wait_for("card 0 .* add")
    first.finish(project)
    assert b"left" not in first.raw

    (project.notes / "go").unlink()
    second = Terminal(project)
    second.wait_for(r"0/1 in \d+s, about \d+s left")
    second.finish(project)


def test_a_narrow_window_keeps_one_line_for_a_card_with_a_chinese_case(project):
    project.case("算子库/矩阵计算/很长的名字/量化乘法", run=UNTIL_RELEASED)
    terminal = Terminal(project, columns=34, env={"NO_COLOR": "1"})
    terminal.wait_for(r"^card 0 +[1-9]\d*\.\ds \.\.\.\S*量化乘法\ncard 1 idle\n0/1 in")
    assert terminal.text.count("card 0") == 1, "no redraw has left a line behind"
    assert terminal.finish(project).endswith("execute samples success")
    assert not re.search(rb"\x1b\[[0-9;]*m", terminal.raw)


@pytest.mark.parametrize("env", [{"CI": "true", "NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_terminal_that_only_records_gets_plain_lines(project, env):
    project.case("add", run="sleep 0.5")
    terminal = Terminal(project, env=env)
    assert "PASS [" in terminal.finish(project) and b"\x1b" not in terminal.raw


def test_a_terminal_that_hangs_up_does_not_end_the_run(project):
    project.case("add", run=UNTIL_RELEASED)
    terminal = Terminal(project)
    terminal.wait_for("card 0 .* add")
    os.close(terminal.master)
    (project.notes / "go").touch()
    assert terminal.run.wait().code == 0 and terminal.run.statuses == {"add": "PASS"}


def test_ctrl_c_takes_the_panel_away_and_still_gives_the_summary(project):
    project.case("add", run="sleep 300")
    terminal = Terminal(project)
    terminal.wait_for("card 0 .* add")
    terminal.run.process.send_signal(signal.SIGINT)
    text = terminal.finish(project)
    assert "stopping: " in text and "add reason=interrupted" in text and "card 1 idle" not in text


def test_a_ci_log_gets_a_notice_for_a_slow_stage_and_a_heartbeat(project):
    project.case("matmul", run=UNTIL_RELEASED)
    run = project.start(slow_after=0.5, heartbeat=0.3)
    slow, beat = (
        r"SLOW \[> *1.0s\] matmul: run on card 0",
        r"\.\.\. 0/1 in .*matmul: run on card 0 for",
    )
    wait_until(lambda: re.search(slow, run.stdout) and re.search(beat, run.stdout))
    (project.notes / "go").touch()
    assert "\x1b" not in run.wait().assert_all_agree(0).stdout


def test_a_plain_run_does_not_import_rich(project):
    project.case("add", run="false")
    imports = project.run(env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert re.search(r"\| +jinja2$", imports, re.M) and not re.search(r"\| +rich\b", imports)


def test_quiet_prints_only_failures_and_verbose_also_each_stage(project):
    project.case("good")
    project.case("bad", run="echo boom; false")
    quiet, verbose = project.run("-q").stdout, project.run("-v", env={"FORCE_COLOR": "1"}).stdout
    assert "good" not in quiet and "FAIL [" in quiet and "| boom" in quiet
    assert "START \x1b[0mgood: run on card" in verbose and "\x1b[32m PASS" in verbose


def test_a_retry_shows_as_a_try_and_the_pass_as_flaky(project):
    fault = "echo error 507033; false"
    project.case("add", run=f'if [ "$PRESMOKE_ATTEMPT" = 1 ]; then {fault}; fi')
    lines = project.run().stdout.splitlines()
    assert re.fullmatch(r"TRY 1 \[.*\] add: nonzero rc 1 in run on card 0", lines[1])
    assert lines[2] == "      | error 507033"
    assert re.fullmatch(r" PASS \[.*\] \(1/1\) add: flaky, passed on try 2", lines[3])


def test_one_error_is_shown_once_and_the_summary_has_each_cause(red_run):
    during, summary = red_run.stdout.split("Presmoke Summary:")
    assert during.count("| In file included") == 1 and during.count("      like ") == 2
    assert len(re.findall(r"cause: .*TILE_SIZE.*shared with 2 other cases", summary)) == 3
    assert "cause: ValueError: 17 of 4096 values differ\n" in summary
    assert re.search(r"Cost: [\d.]+ CNY, of which idle cards", summary)


def test_the_command_in_the_summary_reproduces_the_failure_alone_in_any_checkout(project):
    project.case("it's $odd", run="echo ran >> $NOTES/runs; false")
    project.case("other", run="echo other >> $NOTES/runs")
    command = re.search("reproduce: (.*)", project.run().stdout)[1]
    (project.notes / "runs").unlink()
    assert "/" not in command
    elsewhere = project.root.rename(project.root.with_name("another checkout"))
    again = subprocess.run(command, shell=True, env=project.env, cwd=elsewhere, capture_output=True)
    assert (again.returncode, set(project.noted("runs"))) == (1, {"ran"})


def test_the_command_for_a_project_below_the_root_of_its_checkout_starts_at_that_root(project):
    project.write(".git/HEAD", "")
    project.write("ops/cases/add/case.toml", 'run = "false"')
    run = project.run(project_root=project.root / "ops")
    assert run["add"].reproduce.startswith("presmoke --project-root ops --arch ")


def test_the_estimate_follows_whatever_is_narrowest(tmp_path):
    def left(expectations, running_for=None):
        story = Story(tmp_path, cards=2)
        for number, expected in enumerate(expectations):
            story.case(f"c{number}", expected=expected)
        builder = RecordBuilder(tmp_path, story.opening())
        if running_for:
            about = {"case": "c0", "mode": "npu", "host": HOST, "attempt": 1, "cards": (0,)}
            builder.apply(StageStarted(time=START, stage=Stage.RUN, **about))
        return seconds_left(builder.record, START + (running_for or 0))

    assert left([None] * 4) is None
    assert left([(11, 10)] * 8) == 40, "the cards"
    assert left([(21, 1)] * 8) == 80, "the builds"
    assert left([(11, 10)] * 4 + [None] * 4) == 40, "a new case counts as a usual one"
    assert left([(100, 100), (1, 1)], running_for=30) == 70, "the longest case"


def test_the_summary_begins_with_the_verdict_unless_the_project_has_the_devkits_layout(tmp_path):
    def beginnings():
        record = Story(tmp_path / "run", root=str(tmp_path)).case("add", rc=1, output="boom").load()
        lines = ("".join(span.text for span in spans(line)) for line in summary(record))
        return re.findall(r"^ +(FAIL|cause|Output):", "\n".join(lines), re.M)

    assert beginnings() == ["FAIL", "cause", "Output"]
    (tmp_path / "scripts/presmoke/cases").mkdir(parents=True)
    assert beginnings() == ["Output", "cause", "FAIL"]


def test_a_change_to_cases_of_another_arch_names_them_and_their_arch(project):
    project.case("add")
    project.case("simt/gather", archs=["dav-3510"])
    identity = ["-c", "user.name=ci", "-c", "user.email=ci@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add cases"]):
        subprocess.run(["git", *command], cwd=project.root, check=True)
    project.write("cases/simt/gather/kernel.c", "")
    run = project.run("--allow-empty", changed_since="HEAD")
    assert "not for dav-2201: simt/gather (dav-3510)." in run.stdout


def test_tries_that_decide_nothing_and_setups_do_not_read_as_failures(project):
    project.write("presmoke.toml", '[[setup]]\nname = "install"\nrun = "true"\n')
    project.case("right", needs=["install"])
    project.case("once", run='! mkdir "$NOTES/failed"', needs=["right"])
    text = project.run().assert_all_agree(1).stdout
    assert re.search(r"PASS .* install \(set-up\)\n", text)
    assert re.search(r"CHECK .* once: .* on card \d: it passes\n", text)
    assert text.count("TRY ") == 1


def test_an_attempt_that_its_neighbour_may_have_spoiled_starts_over(project):
    project.case("crowded", run='if mkdir "$NOTES/hung"; then sleep 60; fi', timeout=1)
    project.case("neighbour", run="sleep 0.5")
    text = project.run(cards="virtual:1", npu_slots=2, jobs=2).assert_all_agree(0).stdout
    assert re.search(r"AGAIN .* crowded: timeout beside other cases", text) and "TRY" not in text
