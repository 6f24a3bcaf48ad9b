"""Runs on one host share its cards and never a card."""

import os
import shutil
import stat
import subprocess

import psutil
import pytest

from tests.support.project import wait_until

HOLD = 'echo "$PRESMOKE_CASE" >> "$NOTES/holding"; until [ -e "$NOTES/go" ]; do sleep 0.05; done'
ALONE = 'mkdir "$NOTES/{0}"; sleep {1}; rmdir "$NOTES/{0}"'
RUN_LOCK = ".presmoke_locks/run_presmoke.lock"


def start_holder(project, **options):
    holders = len(project.noted("holding"))
    project.case("holder", run=HOLD)
    run = project.start(**options)
    wait_until(lambda: len(project.noted("holding")) > holders)
    return run


def test_of_twenty_starts_on_a_stale_run_lock_one_runs(project):
    gone = subprocess.Popen(["true"])
    gone.wait()
    project.write(f"{RUN_LOCK}/pid", f"{gone.pid}\n")
    project.case("holder", run=HOLD)
    runs = [project.start() for _ in range(20)]
    wait_until(lambda: sum(run.process.poll() is None for run in runs) == 1, timeout=120)
    (project.notes / "go").touch()
    assert sorted(run.wait().code for run in runs) == [0] + [2] * 19
    assert project.noted("holding") == ["holder"]
    assert not (project.root / RUN_LOCK).exists()


def test_the_shell_script_and_presmoke_exclude_each_other(project):
    lock = project.root / RUN_LOCK
    project.write(f"{RUN_LOCK}/pid", f"{os.getpid()}\n")
    project.case("holder", run=HOLD)
    refused = project.run()
    assert refused.code == 2
    assert f"Error: presmoke is already running, pid={os.getpid()} lock={lock}\n" in refused.stderr

    (lock / "pid").unlink()
    lock.rmdir()
    run = start_holder(project)
    assert (lock / "pid").read_text() == f"{run.process.pid}\n"
    (project.notes / "go").touch()
    run.wait().assert_all_agree(0)


def test_our_stale_lock_does_not_mind_whose_pid_it_now_names(project):
    start_holder(project).process.kill()
    wait_until(lambda: not project.survivors())
    project.write(f"{RUN_LOCK}/pid", f"{os.getpid()}\n")
    (project.notes / "go").touch()
    project.run().assert_all_agree(0)


def test_three_checkouts_never_have_two_stages_on_their_one_card(make_project):
    projects = [make_project(name) for name in "abc"]
    for project in projects:
        project.cases(8, run=ALONE.format("card", 0.05))
    for run in [project.start(cards="virtual:1") for project in projects]:
        run.wait().assert_all_agree(0)


def test_a_waiting_run_names_the_holders_and_takes_the_first_card_to_come_free(make_project):
    first, second, waiter = map(make_project, ("first", "second", "waiter"))
    on_zero, on_one = start_holder(first, cards="0"), start_holder(second, cards="1")
    waiter.case("a")
    run = waiter.start(cards="0,1")
    wait_until(lambda: len(run.events("waiting")) == 2)
    on_one.process.terminate()
    assert run.wait().assert_all_agree(0)["a"].attempts[0].cards == [1]
    assert f"pid {on_zero.process.pid}" in run.stdout + run.stderr
    assert str(first.root) in run.stdout + run.stderr
    (first.notes / "go").touch()
    assert (on_zero.wait().code, on_one.wait().code) == (0, 143)


def test_the_wait_for_a_card_is_bounded(make_project):
    holder, waiter = make_project("holder"), make_project("waiter")
    holding = start_holder(holder, cards="0")
    waiter.case("a")
    run = waiter.run(cards="0", card_wait_timeout=0.5).assert_all_agree(1)
    assert "--card-wait-timeout" in run.report.problems[0]
    assert f"pid {holding.process.pid}" in run.report.problems[0]
    (holder.notes / "go").touch()
    holding.wait()


def test_a_killed_run_holds_its_card_until_its_tree_is_gone(make_project):
    killed, waiter = make_project("killed"), make_project("waiter")
    killed.case("a", run='trap "" TERM; echo $$ > "$NOTES/pid"; sleep 300 & wait')
    waiter.case("b", run='[ ! -e "/proc/$(cat "$NOTES/pid")" ]')
    victim = killed.start(cards="0")
    wait_until(lambda: killed.noted("pid"))
    run = waiter.start(cards="0")
    wait_until(lambda: run.events("waiting"))
    victim.process.kill()
    run.wait().assert_all_agree(0)
    victim.wait()


def test_a_card_stays_exclusive_when_the_lock_directory_is_removed(make_project):
    holder, waiter = make_project("holder"), make_project("waiter")
    holder.case("next", needs=["holder"])
    holding = start_holder(holder, cards="0")
    shutil.rmtree(holder.host / "card-locks")
    waiter.case("a", run='[ -e "$NOTES/go" ]')
    run = waiter.start(cards="0")
    wait_until(lambda: run.events("waiting"))
    shutil.rmtree(holder.host / "card-locks", ignore_errors=True)
    (holder.notes / "go").touch()
    run.wait().assert_all_agree(0)
    holding.wait().assert_all_agree(0)


def orphan_stage(project, script):
    """Kill a run with its fork server and keepers. Returns the processes that the script noted."""
    project.case("a", run=f'{script}\ntouch "$NOTES/ready"; wait')
    run = project.start(cards="0")
    wait_until((project.notes / "ready").exists)
    orchestrator = psutil.Process(run.process.pid)
    (fork_server,) = orchestrator.children()
    cleaners = [orchestrator, fork_server, *fork_server.children()]
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in cleaners:
            end(process)
    run.wait()
    return [psutil.Process(int(pid)) for pid in project.noted("pids")]


@pytest.mark.parametrize("loses_the_locks", [False, True])
def test_the_next_run_ends_a_stage_that_outlived_all_its_cleaners(make_project, loses_the_locks):
    killed, other = make_project("killed"), make_project("other")
    starts = ("sleep 300", "setsid sleep 300", "env -i sleep 300")
    script = "".join(f'({start} & echo $! >> "$NOTES/pids")\n' for start in starts)
    orphans = orphan_stage(killed, f'{script}setsid env -i sleep 300 & echo $! >> "$NOTES/pids"')
    assert len(orphans) == 4 and all(orphan.is_running() for orphan in orphans)
    if loses_the_locks:
        shutil.rmtree(killed.host / "card-locks")
    other.case(
        "b", run='for p in $(cat "$NOTES/pids"); do ! grep -s . /proc/$p/cmdline || exit 1; done'
    )
    run = other.run(cards="0").assert_all_agree(0)
    assert f"sleep (pid {orphans[0].pid})" in run.stderr


def test_a_process_that_is_not_provably_the_stages_only_keeps_the_card_out(make_project):
    killed, other = make_project("killed"), make_project("other")
    script = '(setsid env -i sleep 300 & echo $! >> "$NOTES/pids"); sleep 300 &'
    (unmarked,) = orphan_stage(killed, script)
    try:
        other.case("b")
        run = other.start(cards="0")
        assert f"pid {unmarked.pid}" in wait_until(lambda: run.events("waiting"))[0]["holder"]
        assert unmarked.status() == psutil.STATUS_SLEEPING
    finally:
        unmarked.kill()
    run.wait().assert_all_agree(0)


def test_two_runs_that_each_want_several_cards_both_finish(make_project):
    projects = [make_project(name) for name in "ab"]
    exclusive = 'for card in ${ASCEND_RT_VISIBLE_DEVICES//,/ }; do mkdir "$NOTES/$card"; done'
    script = f"{exclusive}; sleep 0.05; {exclusive.replace('mkdir', 'rmdir')}"
    for project in projects:
        project.cases(4, "wide", run=script, cards=3)
        project.cases(10, run=script)
    for run in [project.start(cards="virtual:4") for project in projects]:
        assert run.wait().assert_all_agree(0).report.summary.PASS == 14


def test_stages_on_cards_get_ports_of_their_own(make_project):
    projects = [make_project(name) for name in "ab"]
    ports = "$HCCL_IF_BASE_PORT $MASTER_PORT $PET_MASTER_PORT"
    note_ports = f'echo "{ports}" >> "$NOTES/ports"; {HOLD}'
    projects[0].cases(2, run=note_ports, cards=2)
    projects[1].cases(1, run=note_ports, cards=2)
    runs = [project.start(cards="virtual:6") for project in projects]
    wait_until(lambda: len(projects[0].noted("holding")) == 3)
    (projects[0].notes / "go").touch()
    assert [run.wait().code for run in runs] == [0, 0]
    hccl, master, torchrun = zip(*map(str.split, projects[0].noted("ports")), strict=True)
    low, middle, high = sorted(map(int, hccl))
    assert min(middle - low, high - middle) >= 32 and len(set(master)) == 3 and master == torchrun

    projects[1].run(env={"HCCL_IF_BASE_PORT": 50000, "MASTER_PORT": 29500})
    assert projects[1].noted("ports")[-1].startswith("50000 29500 ")

    projects[1].case("case00", run=note_ports)
    projects[1].run()
    master, torchrun = projects[1].noted("ports")[-1].split()
    assert master == torchrun


def test_holders_of_one_lock_are_never_in_progress_together(project):
    project.cases(4, build='mkdir "$NOTES/port"', verify='rmdir "$NOTES/port"', locks=["port"])
    project.run(cards="virtual:4").assert_all_agree(0)


def test_npu_slots_let_stages_share_a_card(project):
    project.cases(2, run=HOLD)
    run = project.start(cards="virtual:1", npu_slots=2)
    wait_until(lambda: len(project.noted("holding")) == 2)
    (project.notes / "go").touch()
    run.wait().assert_all_agree(0)


def test_card_locks_made_under_a_strict_umask_are_usable_by_all(project):
    project.case("a", cards=2)
    project.run(popen={"umask": 0o077}).assert_all_agree(0)
    directory = project.host / "card-locks"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o1777
    assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {0o666}


@pytest.mark.parametrize("plant", [os.symlink, os.link])
def test_a_link_planted_as_a_card_lock_is_not_followed(project, plant):
    precious = project.write("precious", "untouched")
    (project.host / "card-locks").mkdir()
    plant(precious, project.host / "card-locks" / "virtual-0.lock")
    project.case("a")
    run = project.run()
    assert run.code == 2 and "virtual-0.lock" in run.stderr
    assert precious.read_text() == "untouched"


def test_two_checkouts_each_test_their_own_custom_operator(make_project):
    package, under = '"$ASCEND_OPP_PATH/vendors/package"', "scripts/presmoke/cases"
    projects = [make_project(name) for name in "ab"]
    (projects[0].opp / "vendors").mkdir()
    for project in projects:
        project.runner("ops/custom_op", under, run=f"echo {project.root.name} > {package}")
        for user in ("aclnn_invocation", "onnx_plugin"):
            check = f'sleep 0.5; [ "$(cat {package})" = {project.root.name} ]'
            project.runner(f"ops/{user}", under, run=check)
    for run in [project.start(cards="virtual:4") for project in projects]:
        assert run.wait().assert_all_agree(0).report.summary.PASS == 3
