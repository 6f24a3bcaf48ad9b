"""`presmoke exec` without a terminal, and the holders that `presmoke cards` shows."""

import json
import os
import signal
import subprocess
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from tests.support.contention import contend
from tests.support.npu_smi import install_npu_smi
from tests.support.project import Run, wait_until

ELUSIVE_TREE = """
note() { echo $BASHPID >> "$NOTES/pids"; }
(trap "" TERM HUP; note; exec sleep 300) &
(note; exec setsid sleep 300) &
( (note; exec env -i sleep 300) & )
note; wait
"""
ALL_GONE = (
    'for pid in $(cat "$NOTES/pids"); do ! grep -qs "State:.[^Z]" /proc/$pid/status || exit 1; done'
)


def start(project, *arguments, cards="virtual:1", env=None, **popen):
    flags = [f"--cards={cards}"] if cards else []
    return Run(project, ["exec", *flags, *arguments], env, None, popen)


def holding(project, *flags, **options):
    """An exec that has its cards, and keeps them until its stdin is closed."""
    command = "--", "sh", "-c", "echo $PRESMOKE_LEASED_CARDS; cat"
    run = start(project, *flags, *command, stdin=subprocess.PIPE, **options)
    wait_until(lambda: run.stdout)
    return run


def let_go(run):
    run.process.stdin.close()
    assert run.wait().code == 0


def holders(project, cards="virtual:1"):
    shown = json.loads(project.command("cards", "--json", cards=cards).stdout)
    return [card["holder"] for card in shown["cards"]]


def test_streams_and_descriptors_pass_through_untouched(project):
    data, (reading, writing) = os.urandom(300_000), os.pipe()
    script = f"cat; echo problem >&2; echo extra >&{writing}; yes | true; exit ${{PIPESTATUS[0]}}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    run = start(project, "--", "bash", "-c", script, pass_fds=[writing], **pipes)
    os.close(writing)
    assert run.process.communicate(data, timeout=60) == (data, b"problem\n")
    assert run.process.returncode == 128 + signal.SIGPIPE
    with open(reading) as extra:
        assert extra.read() == "extra\n"


def test_the_command_gets_a_stages_variables_and_leaves_nothing(project):
    project.case("a", run='env -0 > "$NOTES/stage"')
    project.run().assert_all_agree(0)
    script = 'env -0 > "$NOTES/exec"; touch "$TMPDIR/file"; ls -l /proc/$$/fd; pwd'
    run = start(project, "-n", "2", "bash", "-c", script, cards="virtual:2").wait()
    stage, given = (
        dict(each.split("=", 1) for each in (project.notes / name).read_text().split("\0")[:-1])
        for name in ("stage", "exec")
    )
    assert stage.keys() - given.keys() <= {"BUILD_DIR", "OLDPWD"}
    assert given["ASCEND_RT_VISIBLE_DEVICES"] == given["PRESMOKE_LEASED_CARDS"] == "0,1"
    assert run.code == 0 and run.stdout.endswith(f"{project.root}\n") and ".lock" not in run.stdout
    assert not Path(given["TMPDIR"]).exists() and not project.survivors()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--", "sh", "-c", "kill -SEGV $$"], 139, ""),
        (["--", "no-such-program"], 127, "no-such-program: No such file"),
        (["--", "/dev/null"], 126, "/dev/null: Permission denied"),
        (["-n", "2", "--", "true"], 2, "cannot lease 2 cards"),
        (["-n", "-1", "--", "true"], 2, "give a number of cards"),
    ],
)
def test_exit_codes(project, arguments, code, said):
    run = start(project, *arguments).wait()
    assert (run.code, run.stdout) == (code, "") and said in run.stderr


def test_a_signal_to_exec_goes_to_the_command(project):
    run = start(project, "--", "bash", "-c", "trap 'exit 9' TERM; echo ready; sleep 300 & wait")
    wait_until(lambda: run.stdout)
    run.process.terminate()
    assert run.wait().code == 9 and "ended sleep (pid" in run.stderr
    assert not project.survivors()


def test_it_waits_its_turn_and_both_it_and_cards_say_for_whom(project):
    first = holding(project)
    who = f"pid {first.process.pid} "
    (holder,) = holders(project)
    assert holder["who"].startswith(who) and holder["purpose"].startswith("presmoke exec: sh -c")
    assert datetime.fromisoformat(holder["since"]).timestamp() > psutil.Process().create_time() - 2
    assert f"held by {who}" in project.command("cards", cards="virtual:1").stdout.splitlines()[1]

    second, third = (start(project, "--", "echo", "mine") for _ in range(2))
    wait_until(lambda: all(who in run.stderr for run in (second, third)))
    third.process.terminate()
    assert (third.wait().code, third.stdout, second.stdout) == (143, "", "")
    let_go(first)
    assert (second.wait().code, second.stdout) == (0, "mine\n")
    assert holders(project) == [None]


def test_it_keeps_to_blocks_and_disabled_cards(project):
    install_npu_smi(project, [0, 1, 2, 3])
    assert project.command("cards", "disable", "0", reason="fan [bold]broken").code == 0
    assert ": fan [bold]broken" in project.command("cards").stdout
    run = holding(project, "-n", "2", cards=None)
    assert run.stdout == "2,3\n" and "fan [bold]broken" in run.stderr
    let_go(run)
    assert project.command("cards", "enable", "0", reason="mended").code == 2


@pytest.mark.parametrize("victim", ["exec", "keeper", "process group"])
def test_after_sigkill_its_card_is_free_only_once_every_process_is_gone(project, victim):
    run = start(project, "--", "bash", "-c", ELUSIVE_TREE, start_new_session=True)
    wait_until(lambda: len(project.noted("pids")) == 4)
    following = start(project, "--", "bash", "-c", ALL_GONE)
    wait_until(lambda: "waiting for card 0" in following.stderr)
    pids = {"exec": run.process.pid, "keeper": keeper_of(run).pid}
    os.kill(pids.get(victim, -run.process.pid), signal.SIGKILL)
    assert following.wait().code == 0
    assert run.wait().code == (137 if victim == "keeper" else -signal.SIGKILL)
    wait_until(lambda: not project.survivors())


def test_what_outlives_both_exec_and_its_keeper_keeps_the_card_until_it_is_ended(project):
    run = start(project, "--", "bash", "-c", ELUSIVE_TREE)
    wait_until(lambda: len(project.noted("pids")) == 4)
    both = [psutil.Process(run.process.pid), keeper_of(run)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in both if number == signal.SIGSTOP else reversed(both):
            process.send_signal(number)
    run.wait()
    assert "what a killed run left running" in holders(project)[0]["who"]
    following = start(project, "--", "bash", "-c", ALL_GONE)
    # The one that dropped its environment and its parent is not provably the command's.
    pid = wait_until(lambda: following.stderr.partition("left running: sleep (pid ")[2])
    os.kill(int(pid.partition(")")[0]), signal.SIGKILL)
    assert following.wait().code == 0
    wait_until(lambda: not project.survivors())


def keeper_of(run):
    below = psutil.Process(run.process.pid).children(recursive=True)
    return next(process for process in below if process.name() == "bash").parent()


def test_runs_and_execs_under_random_kills_never_share_a_card_or_keep_one(tmp_path):
    tally = contend(tmp_path, seed=1, kills=8)
    assert tally["kills"] == 8 and tally["uses by a run"] and tally["uses by an exec"]
