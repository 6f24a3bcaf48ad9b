"""`pytest --npu`: which cards the workers get."""

import shutil
import signal

import psutil
import pytest

from presmoke.accel.virtual import virtual_card
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from tests.support.npu_smi import OWNED, install_npu_smi
from tests.support.project import on_card, wait_until


def test_unasked_the_plugin_loads_nothing_and_changes_nothing(suite):
    suite.write("""
        import sys

        @pytest.mark.npu(arch="dav-3510")
        def test_plain():
            ours = {name for name in sys.modules if name.startswith(("presmoke", "msgspec"))}
            assert ours == {"presmoke", "presmoke.pytest_plugin", "presmoke.pytest_plugin.lease"}
            assert CARDS == [""] and "PYTEST_XDIST_WORKER" not in os.environ

        def test_with_the_fixture(npu): ...
    """)
    session = suite.run().expect(0, passed=1, skipped=1)
    assert "run pytest with --npu" in session["test_with_the_fixture"].text
    assert not session["test_plain"].properties
    assert not (suite.project.host / "card-locks").exists()


def test_each_usable_card_gets_a_worker_that_sees_it_before_conftest_loads(suite, project):
    install_npu_smi(project, [0, 4, 8], health={4: "Critical"})
    suite.write('note("conftest", os.environ.get("PYTEST_XDIST_WORKER"), *CARDS)', "conftest.py")
    suite.write("""
        from presmoke.pytest_plugin import NpuLease

        @pytest.mark.parametrize("n", range(2))
        def test_lease(npu, n):
            assert npu == NpuLease((int(CARDS[0]),), "dav-2201", "910B3", virtual=False)
            assert os.environ["ASCEND_DEVICE_ID"] == "0"

        @pytest.mark.npu(arch=["dav-2201", "dav-3510"])
        def test_this_chip(): ...

        @pytest.mark.npu(arch="dav-2002")
        def test_other_chip(): ...

        @pytest.mark.npu(cards=3)
        def test_misses_a_card(): ...

        @pytest.mark.npu(cards=4)
        def test_for_a_larger_host(): ...
    """)
    session = suite.run("--npu", "-n", "auto").expect(1, passed=3, skipped=2, errors=1)
    assert sorted(project.noted("conftest")) == ["None 0", "gw0 0", "gw1 2"]
    assert "npu: cards 0 and 2 (910B3), 2 workers" in session.output
    assert "card 1 is left out: health is Critical" in session.output
    assert {session[f"test_lease[{n}]"].properties["npu_cards"] for n in (0, 1)} == {"0", "2"}
    assert "needs dav-2002, and this card is dav-2201" in session["test_other_chip"].text
    assert "not run: needs 3 cards" in session["test_misses_a_card"].text
    assert "needs 4 cards, and this run has 3" in session["test_for_a_larger_host"].text


def test_without_n_one_worker_takes_a_card_of_npu_cards(suite, project, monkeypatch):
    monkeypatch.setenv("NPU_CARDS", "5,7")
    suite.write("""
        @pytest.fixture(scope="session")
        def device():
            note("device", "up")
            yield
            note("device", "down")

        @pytest.mark.parametrize("n", range(4))
        def test_it(device, worker_id, n):
            note("ran", worker_id, *CARDS)
            assert n != 1
    """)
    suite.run("--npu", "--npu-retries=0").expect(1, passed=3, failed=1)
    assert project.noted("ran") == ["gw0 5"] * 4
    assert project.noted("device") == ["up", "down"]


def test_workers_of_collectives_get_their_own_cards_and_ports(suite, project):
    suite.write("""
        @pytest.mark.npu(cards=2)
        @pytest.mark.parametrize("n", range(2))
        def test_all_reduce(npu, n):
            note("ran", ",".join(CARDS), os.environ["HCCL_IF_BASE_PORT"])
            assert list(map(str, npu.cards)) == CARDS
    """)
    suite.npu("-n", "8", "--npu-cards-per-worker=2", cards=5).expect(0, passed=2)
    cards, ports = zip(*map(str.split, project.noted("ran")), strict=True)
    assert sorted(cards) == ["0,1", "2,3"] and len(set(ports)) == 2


def test_one_session_gives_each_test_an_aligned_block_of_its_size_and_ports(suite, project):
    suite.write("""
        import fcntl

        def needing(count):
            return pytest.param(count, marks=pytest.mark.npu(cards=count))

        @pytest.mark.parametrize("count", [needing(n) for n in (2, 1, 4, 1, 2, 1)])
        def test_it(npu, count):
            assert list(map(str, npu.cards)) == CARDS and len(CARDS) == count
            assert npu.cards[0] % count == 0 and npu.cards[-1] == npu.cards[0] + count - 1
            assert os.environ["MASTER_PORT"] and ("HCCL_IF_BASE_PORT" in os.environ) == (count > 1)
            for file in [open(os.environ["NOTES"] + "/card" + card, "w") for card in CARDS]:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.1)
    """)
    suite.npu("-n", "3", cards=4).expect(0, passed=6)


def test_workers_share_a_card_when_asked_but_a_collective_has_its_cards_alone(suite, project):
    suite.write("""
        @pytest.mark.parametrize("n", range(4))
        def test_small(n):
            note("began", *CARDS)
            wait_until(lambda: len(noted("began")) == 4)
            note("ended")

        @pytest.mark.npu(cards=2)
        def test_collective():
            assert len(noted("ended")) == 4
    """)
    suite.npu("-n", "auto", "--npu-workers-per-card=2").expect(0, passed=5)
    assert sorted(project.noted("began")) == ["0", "0", "1", "1"]


def test_inside_a_case_the_workers_divide_that_cases_lease(suite, project):
    suite.write("""
        @pytest.mark.parametrize("n", range(2))
        def test_single(npu, n):
            assert npu.virtual
            note("ran", *CARDS, os.environ["MASTER_PORT"])

        @pytest.mark.npu(cards=2)
        def test_both(npu):
            assert npu.cards == (2, 3)
    """)
    project.case("inner", f"pytest --npu -n auto {project.root}/test_it.py", cards=2)
    Notes(LockDir(project.host / "card-locks")).disable(virtual_card(0))
    assert project.run(cards="virtual:4").code == 0
    cards, ports = zip(*map(str.split, project.noted("ran")), strict=True)
    assert sorted(cards) == ["2", "3"] and len(set(ports)) == 2


def test_a_test_that_reaches_for_another_card_fails_and_blames_no_card(suite):
    suite.write("""
        from unittest import mock

        OTHER = {"ASCEND_RT_VISIBLE_DEVICES": "0,7"}

        def test_for_a_moment():
            with mock.patch.dict(os.environ, OTHER):
                pass

        @pytest.mark.xfail
        def test_in_a_child():
            subprocess.run(["true"], env={**os.environ, **OTHER})

        def test_own_card():
            os.environ["ASCEND_RT_VISIBLE_DEVICES"] = CARDS[0]
            del os.environ["ASCEND_RT_VISIBLE_DEVICES"]

        def test_next():
            assert os.environ["ASCEND_RT_VISIBLE_DEVICES"] == "0"
    """)
    session = suite.npu().expect(1, passed=2, failed=2)
    for name in ("test_for_a_moment", "test_in_a_child"):
        assert 'to "0,7", but its worker has leased only card 0' in session[name].text
        assert "npu_attempts" not in session[name].properties


def test_a_card_that_fails_the_probe_gets_no_worker(suite, project, monkeypatch):
    monkeypatch.setenv("PRESMOKE_PROBE", on_card(0, "echo wrong sum; false"))
    suite.write("""
        note("workers", *CARDS)

        def test_it():
            locks = os.environ["PRESMOKE_CARD_LOCK_DIR"]
            wait_until(lambda: os.path.exists(locks + "/virtual-0.note"))
    """)
    session = suite.npu("-n", "auto").expect(0, passed=1)
    assert "card 0 quarantined: it failed the probe twice: wrong sum" in session.output
    assert project.noted("workers") == ["1"]


def test_skips_alone_are_red_when_npu_smi_cannot_reach_the_cards(suite, project):
    project.program("npu-smi", f"echo '{OWNED}'; false")
    suite.write("def test_it(): pytest.skip('no device')")
    session = suite.run("--npu", "--npu-cards=0").expect(1, skipped=1, errors=1)
    assert OWNED in session["presmoke.run"].text


def test_a_gate_and_pytest_take_turns_on_one_card(suite, project):
    project.case(
        "first", 'echo gate >> "$NOTES/log"; until [ -e "$NOTES/go1" ]; do sleep .02; done'
    )
    project.case("second", 'echo gate again >> "$NOTES/log"')
    suite.write("""
        def test_it():
            note("log", "pytest")
            wait_until(lambda: noted("go2"))
    """)
    gate = project.start(cards="virtual:1", filter="first")
    wait_until(lambda: project.noted("log"))
    session = suite.start("--npu", "--npu-cards=virtual:1")
    wait_until(lambda: f"waiting for card 0, held by pid {gate.process.pid}" in session.output)
    assert project.noted("log") == ["gate"]

    (project.notes / "go1").touch()
    assert gate.wait().code == 0
    wait_until(lambda: len(project.noted("log")) == 2)
    gate = project.start(cards="virtual:1", filter="second")
    (waiting,) = wait_until(lambda: gate.events("waiting"))
    assert f"pid {session.process.pid}" in waiting["holder"]
    assert project.noted("log") == ["gate", "pytest"]

    (project.notes / "go2").write_text("go")
    session.wait().expect(0, passed=1)
    assert gate.wait().code == 0 and project.noted("log")[-1] == "gate again"


def test_workers_get_only_the_cards_that_the_container_was_granted(suite, project, monkeypatch):
    install_npu_smi(project, range(8))
    monkeypatch.setenv("ASCEND_VISIBLE_DEVICES", "4,5")
    suite.write("""
        note("workers", *CARDS)

        def test_it(): ...
    """)
    suite.run("--npu", "-n", "auto").expect(0, passed=1)
    assert sorted(project.noted("workers")) == ["4", "5"]


def test_a_workers_card_stays_exclusive_when_the_lock_directory_is_removed(suite, project):
    project.case("other")
    suite.write("""
        def test_it():
            note("began")
            wait_until(lambda: noted("go"))
    """)
    session = suite.start("--npu", "--npu-cards=virtual:1")
    wait_until(lambda: project.noted("began"))
    shutil.rmtree(project.host / "card-locks")
    gate = project.start(cards="virtual:1")
    wait_until(lambda: gate.events("waiting") or gate.process.poll() is not None)
    assert not gate.events("case_finished")
    (project.notes / "go").write_text("go")
    session.wait().expect(0, passed=1)
    assert gate.wait().code == 0


def test_a_worker_that_outlives_its_session_is_ended_before_its_card_is_used(suite, project):
    suite.write("""
        import psutil

        def test_first():
            note("worker", os.getpid())
            hang_with_the_gil()

        def test_next():
            worker = int(noted("worker")[0])
            assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie"
    """)
    first = suite.start("--npu", "--npu-cards=virtual:1", "-k", "first")
    (pid,) = wait_until(lambda: project.noted("worker"))
    parents = psutil.Process(int(pid)).parents()
    watchers = parents[: [each.pid for each in parents].index(first.process.pid) + 1]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in watchers:
            process.send_signal(number)
    first.wait()
    suite.npu("-k", "next", cards=1).expect(0, passed=1)


def test_a_session_that_never_gets_a_card_is_red(suite, project):
    project.case("hog", 'touch "$NOTES/held"; sleep 300')
    gate = project.start(cards="virtual:1")
    wait_until((project.notes / "held").exists)
    project.write("presmoke.toml", "card_wait_timeout = 0.3")
    suite.write("def test_it(): ...")
    session = suite.npu(cards=1)
    gate.process.terminate()
    gate.wait()
    assert "no card came free" in session.expect(1, errors=1)["presmoke.run"].text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dist=each", "-n2"], "--npu does not go with --dist each"),
        (["-n0"], "a hung process cannot retry itself"),
        (["--npu-cards=x"], "--npu-cards: 'x' is not valid"),
        (["--npu-cards-per-worker=3"], "this run can use cards 0 and 1"),
        (["--npu-workers-per-card=0"], "is not a number from 1 up"),
        (["-p", "other_xdist"], "needs xdist.workermanage:WorkerController.notify_inproc, which"),
        (["missing.py"], "file or directory not found: missing.py"),
        (["typo.py"], 'unknown arch "dav-2210" (did you mean "dav-2201"?)'),
        (["own_cards.py"], 'changed ASCEND_RT_VISIBLE_DEVICES from "0" to "7"'),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(suite, arguments, message):
    suite.write('@pytest.mark.npu(arch="dav-2210")\ndef test_it(): ...', "typo.py")
    suite.write('os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "7"', "own_cards.py")
    suite.write(
        "import xdist.workermanage as x\ndel x.WorkerController.notify_inproc", "other_xdist.py"
    )
    session = suite.npu(*arguments)
    assert session.code == pytest.ExitCode.USAGE_ERROR and message in session.output
    assert "Traceback" not in session.output


def test_a_session_needs_only_the_main_plugin_of_xdist(suite):
    suite.write("def test_it(): ...")
    suite.npu("-p", "no:xdist.looponfail").expect(0, passed=1)
