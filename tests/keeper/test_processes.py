"""Every stage ends, with all that it started."""

import os
import resource
import signal
import subprocess

import psutil
import pytest

from tests.support.npu_smi import info_table, install_npu_smi
from tests.support.project import wait_until

ELUSIVE_TREE = """
note() { echo $BASHPID >> "$NOTES/pids"; }
(trap "" TERM; note; exec sleep 300) &
(note; exec setsid sleep 300) &
( (note; exec setsid env -i sleep 300) & )
note; wait
"""
ALL_GONE = 'for pid in $(cat "$NOTES/pids"); do if [ -e /proc/$pid ]; then exit 1; fi; done'


@pytest.mark.parametrize(
    "hang",
    [
        ELUSIVE_TREE,
        'trap "" TERM; sleep 300 & echo $$ $! > "$NOTES/pids"; wait',
        'echo $$ > "$NOTES/pids"; kill -STOP $$',
    ],
    ids=["elusive", "ignores TERM", "stops itself"],
)
def test_a_tree_that_timed_out_is_gone_before_its_card_is_reused(project, hang):
    project.case("a", run=hang, timeout=1)
    project.case("b", run=f'[ -s "$NOTES/pids" ]; {ALL_GONE}')
    run = project.run(cards="virtual:1").assert_all_agree(1)
    assert (run["a"].reason, run["a"].rc, run["b"].status) == ("timeout", 124, "PASS")


def test_a_failure_does_not_wait_for_its_leftover_which_is_ended_and_named(project):
    project.case("a", run='setsid sleep 300 & echo $! > "$NOTES/pid"; echo boom >&2; exit 3')
    run = project.run().assert_all_agree(1)
    (pid,) = project.noted("pid")
    assert (run["a"].reason, run["a"].rc) == ("nonzero rc", 3)
    assert "\nboom\n" in run.read(run["a"].log_file)
    assert any(f"(pid {pid})" in warning for warning in run.report.warnings)
    assert not psutil.pid_exists(int(pid))


def test_builds_and_verifies_have_timeouts_of_their_own(project):
    project.case("build", build="sleep 300")
    project.case("verify", verify="sleep 300", verify_timeout=0.3)
    run = project.run(env={"BUILD_TIMEOUT": 0.3}).assert_all_agree(1)
    for stage in ("build", "verify"):
        assert {(a.reason, a.steps[-1].kind) for a in run[stage].attempts} == {("timeout", stage)}


def test_the_clock_of_a_stage_does_not_run_while_it_waits_for_a_card(project):
    project.case("a", run="sleep 2.5")
    project.case("b", timeout=2)
    run = project.run(cards="virtual:1").assert_all_agree(0)
    assert run["b"].steps[0].duration_s < run["a"].steps[0].duration_s


def test_stdin_is_empty_whatever_the_callers_is(project):
    project.case("a", run='[ -z "$(cat)" ]')
    run = project.run(popen={"stdin": subprocess.PIPE})
    run.process.stdin.close()
    run.assert_all_agree(0)


def test_what_python_printed_before_it_hung_is_in_the_log(project):
    project.case("a", run="""python3 -S -c 'import time; print("HE" + "RE"); time.sleep(300)'""")
    run = project.run(timeout=2, retries=0)
    assert "HERE" in run.read(run["a"].log_file)


def test_a_stage_inherits_no_lock_and_no_ignored_signal(project):
    project.case("a", run='ls -l /proc/$$/fd/ > "$NOTES/fds"; yes | head -1 || [ $? = 141 ]')
    project.run().assert_all_agree(0)
    assert not [line for line in project.noted("fds") if "lock" in line or "socket" in line]


def test_a_signal_that_the_caller_ignores_still_ends_a_stage(project):
    project.case("a", run="kill -USR1 $$")
    run = project.run(popen={"preexec_fn": lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN)})
    assert run["a"].rc == 128 + signal.SIGUSR1


def test_a_card_is_not_reused_until_a_killed_stage_has_given_back_its_memory(project):
    install_npu_smi(project, [0])
    (project.notes / "full").write_text(info_table([0], memory={0: 60000}))
    # The driver frees the memory only when it has been asked three more times.
    project.program(
        "npu-smi",
        'cd "$NOTES"; [ "$2" = -m ] && exec cat npu-smi.map\n'
        "[ -e held ] && echo >> held && [ $(wc -l < held) -gt 3 ] && rm held\n"
        "[ -e held ] && exec cat full; cat npu-smi.info",
    )
    project.case("a", run='touch "$NOTES/held" "$NOTES/began"; sleep 300', timeout=1)
    project.case("b", run='[ -e "$NOTES/began" ]; [ ! -e "$NOTES/held" ]')
    assert project.run(cards=None).statuses == {"a": "FAIL", "b": "PASS"}


def test_a_closed_console_pipe_ends_nothing_and_leaves_nothing(project):
    project.cases(6, run="sleep 0.1")
    reading, writing = os.pipe()
    run = project.start(popen={"stdout": writing})
    os.close(writing)
    os.read(reading, 1)
    os.close(reading)
    run.wait()
    assert run.code == run.report.exit_code == 0
    assert not project.survivors()


@pytest.mark.parametrize("limit", [0, 3_000, 12_000, 40_000])
def test_a_run_that_cannot_be_recorded_is_not_green(project, limit):
    """A limit on the size of files stands in for a full disk."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    project.cases(40)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    run = project.start(popen={"preexec_fn": limit_files, **pipes})
    _, stderr = run.process.communicate(timeout=120)
    assert run.process.returncode in (1, 2)
    assert "Traceback" not in stderr and stderr.endswith("execute samples failed\n")
    assert not project.survivors()
    assert project.command("report", run.directory).code != 0


# Of the keeper, its fork server and the gate.
NOTE_PEAKS = """pid=$$; for _ in 1 2 3; do
pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status); grep VmHWM /proc/$pid/status >> "$NOTES/peaks"
done; echo"""


def test_a_flood_of_output_is_cut_with_a_mark_and_keeps_its_end(project):
    project.case(
        "a", run=f"head -c 200M < <(yes a line of output); {NOTE_PEAKS}; echo LA''ST; exit 1"
    )
    run = project.run(log_limit_mb=1).assert_all_agree(1)
    peaks_kb = [int(line.split()[1]) for line in project.noted("peaks")]
    assert len(peaks_kb) >= 3 and max(peaks_kb) < 100_000
    log = run.read(run["a"].log_file)
    assert len(log) < 2 * 2**20 and "[CUT]" in log and "\nLAST\n" in log
    failure = run.junit.find(".//failure").text
    assert "LAST" in failure and len(failure) < 64_000


def test_a_build_that_outlives_all_its_cleaners_is_ended_by_the_next_run(project):
    project.case("a", build='setsid sleep 300 & echo $! $$ > "$NOTES/pids"; wait')
    killed = project.start()
    build = wait_until(lambda: project.noted("pids"))[0].split()
    orchestrator = psutil.Process(killed.process.pid)
    family = [orchestrator, *orchestrator.children(recursive=True)]
    cleaners = [process for process in family if str(process.pid) not in build]
    for process in cleaners:
        process.suspend()
    for process in reversed(cleaners):
        process.kill()
    killed.wait()
    wait_until(lambda: {str(process.pid) for process in project.survivors()} == set(build))
    project.case("a")
    assert f"(pid {build[0]})" in project.run().assert_all_agree(0).stderr
    assert not project.survivors()
