"""`presmoke exec` on a real pseudo-terminal, below an interactive shell or in its place."""

import os
import shlex
import signal

import psutil
import pytest

from tests.support.project import PRESMOKE, wait_until
from tests.support.terminal import Terminal

EXEC = [*PRESMOKE, "exec", "--cards=virtual:1"]
LINE = shlex.join(EXEC)
CTRL_C, CTRL_Z = "\x03", "\x1a"


@pytest.fixture
def start(project):
    started = []

    def start(*argv):
        (project.host / "home" / ".bashrc").write_text("PS1='inner> '\n")
        env = {**project.env, "PS1": "outer> ", "SHELL": "/bin/bash"}
        started.append(Terminal(argv, env, project.root))
        return started[-1]

    yield start
    for terminal in started:
        terminal.hang_up()
    wait_until(lambda: not project.survivors(), "the hang-up to end everything")


@pytest.fixture
def shell(start):
    terminal = start("bash", "--norc", "-i")
    terminal.expect("outer> ")
    return terminal


def exit_code(shell):
    shell.expect("outer> ")
    shell.type("echo code=$?.\n")
    code = int(shell.expect(r"code=(\d+)\.")[1])
    shell.expect("outer> ")
    return code


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("wrapper", ["", "timeout 300"], ids=["plain", "in a group of its own"])
def test_ctrl_z_fg_and_ctrl_c_reach_the_command(project, shell, wrapper):
    project.program("work", "echo pid=$$.; exec sleep 300")
    shell.type(f"{LINE} -- {wrapper} work\n")
    pid = int(shell.expect(r"pid=(\d+)\.")[1])
    for _ in range(2):
        shell.type(CTRL_Z)
        shell.expect(r"Stopped[\s\S]*outer> ")
        wait_until(lambda: is_stopped(pid))
        shell.type("fg\n")
        wait_until(lambda: not is_stopped(pid))
    shell.type(CTRL_C)
    assert exit_code(shell) == 130
    assert not psutil.pid_exists(pid)


def test_a_command_that_handles_ctrl_c_and_a_new_size_gets_each_once(project, shell):
    project.write(
        "debugger.py",
        "import os, signal\n"
        "seen = []\n"
        "def note(number, _):\n"
        "    seen.append(number)\n"
        "    os.write(1, f'got {number} at {os.get_terminal_size().columns}.'.encode())\n"
        "signal.signal(signal.SIGINT, note); signal.signal(signal.SIGWINCH, note)\n"
        "print('ready', flush=True)\n"
        "print(open('/dev/tty').readline().strip().upper(), seen); exit(5)\n",
    )
    shell.type(f"echo piped | {LINE} -- python3 debugger.py\n")
    shell.expect("ready")
    shell.type(CTRL_C)
    shell.expect("got 2 at 80.")
    shell.resize(50, 132)
    shell.expect("got 28 at 132.")
    shell.type("quit\n")
    shell.expect(r"QUIT \[2, 28\]")
    assert exit_code(shell) == 5


def test_the_users_shell_has_job_control_of_its_own_and_can_be_suspended(shell):
    shell.type(f"{LINE}\n")
    shell.expect(r"card 0 leased[\s\S]*inner> ")
    inner = shell.foreground
    shell.type("sh -c 'echo card=$PRESMOKE_LEASED_CARDS.; exec sleep 300'\n")
    shell.expect(r"card=0\.")
    shell.type(CTRL_Z)
    shell.expect(r"Stopped[\s\S]*inner> ")
    shell.type("bg; suspend\n")
    shell.expect(r"Stopped[\s\S]*outer> ")
    shell.type("fg\n")
    shell.expect("inner> ")
    assert shell.foreground == inner
    shell.type("exit 7\n")
    shell.expect(r"ended sleep \(pid")
    assert exit_code(shell) == 7


def test_a_command_that_stops_only_itself_gives_the_prompt_back(shell):
    shell.type(f"{LINE} -- sh -c 'kill -TSTP $$; exit 6'\n")
    shell.expect(r"Stopped[\s\S]*outer> ")
    shell.type("fg\n")
    assert exit_code(shell) == 6


def test_a_pager_after_it_in_a_pipeline_can_read_the_terminal(shell):
    pager = "{ read line; echo saw=$line; read key < /dev/tty; echo key=$key.; }"
    shell.type(f"{LINE} -- yes | {pager}\n")
    shell.expect("saw=y")
    shell.type("q\n")
    shell.expect(r"key=q\.")
    assert exit_code(shell) == 0


def test_a_script_gets_its_terminal_back_as_it_was_from_a_killed_shell(start):
    after = "echo code=$?.; [ $(stty -g) = $modes ] && read line && echo read=$line."
    terminal = start("bash", "-c", f"modes=$(stty -g); {LINE}; {after}")
    terminal.expect("inner> ")
    terminal.type("stty -echo; kill -9 $$\n")
    terminal.expect(r"code=137\.")
    terminal.type("hello\n")
    terminal.expect(r"read=hello\.")


def test_with_no_shell_above_it_ctrl_z_stops_nothing_and_a_hang_up_ends_it(start):
    terminal = start(*EXEC, "--", "sh", "-c", "echo ready; read line; echo got=$line; sleep 300")
    terminal.expect("ready")
    terminal.type(CTRL_Z + "more\n")
    terminal.expect("got=more")
    assert terminal.hang_up() == 128 + signal.SIGHUP


def test_killing_it_ends_the_shell_that_it_started(project, shell):
    shell.type(f"{LINE}\n")
    shell.expect("inner> ")
    inner = psutil.Process(shell.foreground)
    os.kill(inner.parent().ppid(), signal.SIGKILL)
    wait_until(lambda: [each.pid for each in project.survivors()] == [shell.process.pid])
    assert exit_code(shell) == 137
