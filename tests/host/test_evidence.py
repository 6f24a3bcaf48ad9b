"""What a stage that hangs, crashes or meets a runtime error leaves to go on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from presmoke.host import host
from presmoke.model.case import Stage
from presmoke.util.cgroup import Cgroup
from tests.support.driver import drive
from tests.support.npu_smi import info_table, install_npu_smi

HANGS_IN_C = """#include <stdio.h>
#include <unistd.h>
void wait_for_card(void) { for (;;) pause(); }
int main(int argc, char **argv) {
    printf("step %d done\\n", 41 + 1);
    if (argc == 1) wait_for_card();
}
"""
HANGS_IN_PYTHON = """import ctypes, signal, sys
def wait_for_peer():
    while True:
        ctypes.CDLL(None).pause()
signal.signal(signal.SIGTERM, lambda *_: sys.exit("cleaned" + " up"))
wait_for_peer()
"""
DUMPS = """mkdir -p ~/ascend/atrace/trace_$$; cd ~/ascend/atrace/trace_$$
trap 'asc_dumper stackcore_tracer_15_a.txt; exit 1' TERM
mkdir ../trace_1; touch ../trace_1/stackcore_tracer_11_of_another.txt; sleep 300 & wait
"""


def stage(run, case, attempt=1):
    return run.events("stage_finished", case=case, stage="run", attempt=attempt)[0]


@pytest.mark.needs("cc", "gdb")
def test_a_hang_leaves_its_output_its_stacks_and_canns_dump(project):
    source = project.write("hang.c", HANGS_IN_C)
    for name, flags in (("plain", []), ("checked", ["-fsanitize=address"])):
        subprocess.run(["cc", "-g", *flags, source, "-o", project.bin / name], check=True)
    project.case("c", run="plain | cat")
    project.case("asan", run="ASAN_OPTIONS=detect_leaks=0 checked go", expect=["42"], timeout=60)
    project.case("python", run='python3 hang.py "$TOKEN" 2>&1', env={"TOKEN": "hunter2-own"})
    project.write("cases/python/hang.py", HANGS_IN_PYTHON)
    project.program("asc_dumper", 'sleep 3; echo whole > "$1"')
    project.case("cann", run=DUMPS)
    run = project.run(cards="virtual:4", timeout=3, retries=0).assert_all_agree(1)

    assert run["asan"].status == "PASS"
    assert "step 42 done" in run.read(run["c"].log_file)
    (program,) = (each for each in stage(run, "c")["hung"] if each["command"] == "plain")
    assert program["state"] == "S" and "wait_for_card () at" in program["stack"]
    stack = stage(run, "python")["hung"][-1]["stack"]
    assert stack.splitlines()[0].endswith('hang.py", line 4 in wait_for_peer')
    log = run.read(run["python"].log_file)
    assert "hang.py '$TOKEN'" in log and "hunter2" not in log + run.read("events.jsonl")
    assert "in wait_for_peer" in log and "cleaned up" in log
    assert [path.read_text() for path in run.directory.rglob("stackcore_*")] == ["whole\n"]
    assert not project.survivors()


def test_the_hook_for_stacks_hides_no_sitecustomize_and_leaves_the_path_alone(project):
    project.write("own/sitecustomize.py", "MARK = 'own'\n")
    show = "import sys; print(getattr(sys.modules.get('sitecustomize'), 'MARK', ''), sys.path)"
    for name, path in (("own", str(project.root / "own")), ("none", "")):
        project.case(name, run=f'python3 -c "{show}" &> "$NOTES/{name}"', env={"PYTHONPATH": path})
    project.run().assert_all_agree(0)
    for name, path in (("own", str(project.root / "own")), ("none", "")):
        environ = {**project.env, "PYTHONPATH": path}
        usual = subprocess.check_output([sys.executable, "-c", show], env=environ, text=True)
        assert project.noted(name) == usual.splitlines()


def test_signals_runtime_codes_and_a_full_card_are_named(project):
    install_npu_smi(project, [0])
    (project.notes / "full").write_text(info_table([0], memory={0: 60000}, pids={0: [4711]}))
    project.case("crashes", run="sh -c 'kill -SEGV $$'; true")
    project.case("exits", run="exit 147")
    project.case("ignores", run="echo 'error code is 107000'")
    lacks = "echo 'RuntimeError: NPU out of memory'; false"
    project.case("greedy", run=lacks)
    fill = 'cp "$NOTES/full" "$NOTES/npu-smi.info"'
    project.case("victim", run=f"{fill}; {lacks}", after=["greedy"])
    run = project.run(cards=None, retries=0)
    assert stage(run, "crashes")["signal"] == signal.SIGSEGV and "signal" not in stage(run, "exits")
    (warning,) = (text for text in run.report.warnings if text.startswith("ignores"))
    assert "107000" in warning and warning in run.stdout + run.stderr
    assert "card_was_full" not in stage(run, "greedy") and stage(run, "victim")["card_was_full"]
    hint = "Another program (pid 4711) holds 60000 of 65536 MB on card 0."
    assert stage(run, "victim")["hints"] == [hint]


@pytest.mark.parametrize(
    ("member", "file"),
    [("0::/job", "job/memory.events"), ("4:memory:/x", "memory/memory.oom_control")],
)
def test_a_kill_is_for_memory_only_where_the_cgroup_counted_one(project, monkeypatch, member, file):
    counters = project.write(f"sys/fs/cgroup/{file}", "oom_kill 3\n")
    project.write("proc/self/cgroup", member)
    cgroup = Cgroup(project.root)
    monkeypatch.setattr(host, "Cgroup", lambda: cgroup)
    project.case("a", run="kill -KILL $$", verify=f"echo oom_kill 4 > {counters}; kill -KILL $$")

    async def story(driver):
        events = [await driver.stage(1, each) for each in (Stage.RUN, Stage.VERIFY)]
        assert [(e.signal, e.out_of_memory) for e in events] == [(9, False), (9, True)]

    drive(project, story)


def test_a_lock_that_a_kill_left_in_torchs_cache_is_named_and_avoided(project):
    cache = '"${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions/py310_cpu}/op"'
    take = f"mkdir -p {cache}; cd {cache}; while [ -e lock ]; do sleep 1; done; exec 3> lock"
    project.case("a", run=f"{take}; [ $PRESMOKE_ATTEMPT != 1 ] || sleep 300; rm lock", timeout=2)
    in_use = Path(project.env["HOME"], ".cache/torch_extensions/py310_cpu/other/lock")
    in_use.parent.mkdir(parents=True)
    with in_use.open("w"):
        run = project.run()
    (hint,) = stage(run, "a")["hints"]
    assert "py310_cpu/op/lock" in hint and os.fspath(in_use) not in hint
    assert stage(run, "a", attempt=2)["rc"] == 0
