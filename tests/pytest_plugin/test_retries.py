"""`pytest --npu`: hangs, device errors, and whose fault they are."""

import json

import pytest

from presmoke.accel.virtual import Virtual
from presmoke.cards.memory import SHORTEST_COOLING_S
from tests.support.npu_smi import install_npu_smi


def test_a_hang_with_the_gil_held_is_retried_on_another_card(suite):
    suite.write("""
        @pytest.mark.parametrize("n", range(8))
        def test_kernel(n):
            if CARDS == ["1"]:
                hang_with_the_gil()
    """)
    session = suite.npu("-n", "auto", "--timeout", "1", "-v", cards=3).expect(0, passed=8)
    flaky = [t for t in session.testcases if "timed out on card 1" in str(t.properties)]
    assert flaky and all(t.properties["npu_flaky"] == "true" for t in flaky)
    assert {t.properties["npu_cards"] for t in session.testcases} <= {"0", "2"}
    assert f"FLAKY test_it.py::{flaky[0].name}" in session.output
    assert f"flaky: test_it.py::{flaky[0].name} timed out on card 1, then passed" in session.output


def test_a_test_that_hangs_everywhere_fails_once_and_shows_where(suite, project):
    suite.write("""
        @pytest.mark.timeout(1)
        def test_stuck():
            print("HERE")
            hang_with_the_gil()

        def test_fine(): ...
    """)
    session = suite.npu().expect(1, passed=1, failed=1)
    stuck = session["test_stuck"]
    assert stuck.properties["npu_attempts"] == "timed out on card 0, then timed out on card 1"
    assert "Timeout (>1s)" in stuck.text and "in hang_with_the_gil" in stuck.text
    assert "pluggy" not in stuck.text
    assert "\nHERE\n" in session.output


def test_a_teardown_that_hangs_after_a_failure_is_timed_out_too(suite):
    suite.write("""
        @pytest.fixture
        def stream():
            yield
            hang_with_the_gil()

        @pytest.mark.timeout(2)
        def test_it(stream):
            assert 1 == 2
    """)
    text = suite.npu(cards=1).expect(1, failed=1)["test_it"].text
    assert "Timeout (>2s)" in text and "assert 1 == 2" in text


def test_a_card_that_keeps_hanging_gets_no_more_tests_and_loses_none(suite, project):
    suite.write("""
        @pytest.mark.timeout(1, func_only=True)
        @pytest.mark.parametrize("n", range(300))
        def test_kernel(pace, n):
            if CARDS == ["1"]:
                note("hangs", n)
                hang_with_the_gil()

        @pytest.fixture
        def pace():
            if not os.path.exists(os.environ["PRESMOKE_CARD_LOCK_DIR"] + "/virtual-1.note"):
                time.sleep(0.3)
    """)
    session = suite.npu("-n", "auto").expect(0, passed=300)
    assert "card 1 quarantined: it failed test_it.py::test_kernel[" in session.output
    assert len(project.noted("hangs")) == 4  # One test, and three controls.
    note = json.loads((project.host / "card-locks/virtual-1.note").read_text())
    assert "which passed on other cards" in note["evidence"]


@pytest.mark.parametrize("ending", ["assert False", 'pytest.skip("no device")'])
def test_a_card_that_ends_every_test_at_once_does_not_swallow_the_suite(suite, ending):
    suite.write(f"""
        @pytest.mark.parametrize("n", range(12))
        def test_kernel(n):
            if CARDS == ["1"]:
                note("bad", n)
                {ending}
            wait_until(lambda: len(noted("bad")) >= 2)
    """)
    assert "card 1 quarantined" in suite.npu("-n", "2").expect(0, passed=12).output


def test_a_single_worker_moves_off_a_card_that_skips_everything(suite):
    suite.write("""
        @pytest.mark.skipif(CARDS == ["0"], reason="no device")
        @pytest.mark.parametrize("n", range(6))
        def test_kernel(n): ...
    """)
    assert "card 0 quarantined" in suite.npu().expect(0, passed=6).output


def test_a_card_that_passes_a_test_without_a_device_does_not_skip_the_rest(suite):
    suite.write("""
        def test_arithmetic(): ...

        @pytest.mark.parametrize("n", range(4))
        def test_kernel(npu, n):
            if CARDS == ["0"]:
                pytest.skip("no device")
    """)
    session = suite.npu().expect(0, passed=5)
    assert {session[f"test_kernel[{n}]"].properties["npu_cards"] for n in range(4)} == {"1"}
    assert "card 0 quarantined" in session.output


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_module_that_one_card_skips_at_import_runs_on_another(suite, workers):
    suite.write("""
        if CARDS == ["0"]:
            pytest.skip("no device", allow_module_level=True)

        @pytest.mark.parametrize("n", range(4))
        def test_kernel(n): ...
    """)
    suite.write("pytest.importorskip('no_such_module')", "test_optional.py")
    suite.npu("-n", workers).expect(0, passed=4, skipped=1)


def test_skips_that_all_workers_collect_and_expected_failures_cost_no_worker(suite, project):
    suite.write("""
        note("workers", *CARDS)

        @pytest.mark.skipif(True, reason="not today")
        @pytest.mark.parametrize("n", range(6))
        def test_skipped(n): ...

        @pytest.mark.xfail
        @pytest.mark.parametrize("n", range(6))
        def test_known(n):
            assert False
    """)
    session = suite.npu("-n", "2")
    assert session.code == 1 and "6 skipped, 6 xfailed, 1 error" in session.output
    assert sorted(project.noted("workers")) == ["0", "1"]


def test_a_test_that_spoils_its_process_is_red_and_blames_no_card(suite, project):
    suite.write("""
        SPOILED = []

        @pytest.mark.parametrize("n", range(4))
        def test_it(worker_id, n):
            note("ran", n, worker_id)
            assert not SPOILED
            SPOILED.extend([True] * (n == 1))
    """)
    session = suite.npu().expect(1, passed=2, failed=2)
    assert "quarantined" not in session.output
    assert "card" not in {row["blame"] for row in session.report["results"]}
    *firsts, control = project.noted("ran")[:5]
    assert firsts == [f"{n} gw0" for n in range(4)] and control in ("0 gw1", "1 gw1")


def test_a_busy_card_rests_and_the_test_is_tried_again(suite, project):
    suite.write("""
        def test_it():
            note("times", time.monotonic())
            assert len(noted("times")) > 1, "EJ0001: the previous job is still running"
    """)
    story = suite.npu(cards=1).expect(0, passed=1)["test_it"].properties["npu_attempts"]
    assert story == "failed on card 0, then passed on card 0"
    first, second = map(float, project.noted("times"))
    assert second - first >= Virtual.busy_rest_s


def test_forked_tests_are_retried_after_a_device_fault_and_are_one_testcase_each(suite):
    # By itself, pytest-forked 1.7 cannot pass on the reports of pytest 9.2.
    conftest = """
        import pytest_forked

        def serialize(report, plain=pytest_forked.serialize_report):
            fields = {name: value for name, value in plain(report).items() if name != "_id"}
            return {**fields, "nodeid": report.nodeid}

        pytest_forked.serialize_report = serialize
    """
    suite.write(conftest, "conftest.py")
    suite.write("""
        def once(name):
            note(name)
            return len(noted(name)) == 1

        def test_raises():
            assert not once("raises"), "error code is 507033"

        def test_aborts():
            if once("aborts"):
                os.write(2, b"ret = 507901")
                os.abort()

        def test_crashes():
            os.abort()

        def test_last(): ...
    """)
    session = suite.npu("--forked", "-p", "no:faulthandler").expect(1, passed=3, failed=1)
    for name in ("test_raises", "test_aborts"):
        assert session[name].properties["npu_attempts"].startswith("failed on card")


def test_ordinary_failures_stand_and_blame_no_card(suite):
    suite.write("""
        @pytest.mark.parametrize("n", range(12))
        def test_kernel(n):
            if n < 0:
                raise RuntimeError("error code is 507033")
            assert n < 3 or n > 9
    """)
    session = suite.npu("-n", "2").expect(1, passed=5, failed=7)
    assert "quarantined" not in session.output and "runtime error" not in session.output


def test_after_a_device_error_the_next_test_gets_a_fresh_worker(suite, project):
    suite.write("""
        @pytest.fixture(scope="session", autouse=True)
        def device():
            yield
            assert not POISONED

        POISONED = []

        def test_core_exception():
            POISONED.append(True)
            raise RuntimeError("ACL stream synchronize failed, error code:507015")

        def test_next():
            assert not POISONED
    """)
    session = suite.npu().expect(1, passed=1, failed=1)
    story = session["test_core_exception"].properties["npu_attempts"]
    assert story == "failed on card 0, then failed on card 1"
    assert "runtime error 507015: AI core exception" in session.output


@pytest.mark.parametrize(
    "fault",
    [
        'raise RuntimeError("SetDevice failed, error code is 507033")',
        'print("ret = 507901", flush=True); os.abort()',
        'open(os.environ["ASCEND_PROCESS_LOG_PATH"] + "/plog", "w").write("EL0001: "); 1/0',
    ],
    ids=["exception", "abort", "runtime log"],
)
def test_a_device_fault_is_retried_on_another_card(suite, fault):
    suite.write(f"""
        def test_it():
            if CARDS == ["0"]:
                {fault}
    """)
    properties = suite.npu("-x").expect(0, passed=1)["test_it"].properties
    assert properties["npu_attempts"] == "failed on card 0, then passed on card 1"


def test_a_spare_takes_the_retry_while_the_card_frees_its_memory(suite, project, monkeypatch):
    install_npu_smi(project, [0, 1])
    monkeypatch.setenv("RETRY_CARDS", "1")
    suite.write("""
        def test_dies():
            if not noted("times"):
                print("ret=507053", flush=True)
                note("times", time.monotonic())
                os._exit(1)

        def test_next():
            note("times", time.monotonic())
    """)
    session = suite.run("--npu", "--npu-cards=0").expect(0, passed=2)
    assert session["test_dies"].properties["npu_cards"] == "1"
    assert session["test_next"].properties["npu_cards"] == "0"
    died, reused = map(float, project.noted("times"))
    assert reused - died >= SHORTEST_COOLING_S


def test_a_collective_is_retried_on_other_cards(suite):
    suite.write("""
        @pytest.mark.parametrize("n", range(4))
        def test_all_reduce(n):
            if "1" in CARDS:
                raise RuntimeError("ret=507054")
    """)
    suite.npu("-n", "auto", "--npu-cards-per-worker=2", cards=4).expect(0, passed=4)


def test_a_crash_fails_its_test_alone(suite):
    suite.write("""
        def test_segfault():
            ctypes.string_at(0)

        def test_next(): ...
    """)
    text = suite.npu().expect(1, passed=1, failed=1)["test_segfault"].text
    assert "crashed: exit code 139" in text and "in test_segfault" in text


def test_with_rerunfailures_a_test_that_always_fails_is_one_testcase(suite, project):
    suite.write("""
        def test_fails():
            note("runs", "fails")
            assert False

        @pytest.mark.timeout(1)
        def test_hangs():
            hang_with_the_gil()

        def test_passes_on_a_rerun():
            note("tries")
            assert len(noted("tries")) == 2
    """)
    suite.npu("--reruns=2", cards=1).expect(1, passed=1, failed=2)
    assert project.noted("runs") == ["fails"] * 3


@pytest.mark.parametrize("dist", ["loadscope", "loadfile", "loadgroup"])
def test_a_group_stays_together_and_follows_its_retry(suite, project, dist):
    for name in "ab":
        source = f"""
            @pytest.mark.xdist_group("{name}")
            @pytest.mark.parametrize("n", range(3))
            def test_{name}(n):
                if CARDS == ["1"] and n == 1:
                    raise RuntimeError("error code is 507010")
                note("{name}", n, *CARDS)
        """
        suite.write(source, f"test_{name}.py")
    suite.npu("-n", "2", "--dist", dist).expect(0, passed=6)
    # The test that was retried also checks card 1, and then runs once more for those after it.
    groups = sorted(list(dict.fromkeys(project.noted(name))) for name in "ab")
    assert groups == [["0 0", "1 0", "2 0"], ["0 1", "1 0", "2 0"]]


def test_a_card_on_which_no_worker_starts_is_left_out(suite):
    suite.write('if CARDS == ["0"]: raise RuntimeError("error code is 507033")\ndef test_it(): ...')
    assert "card 0 left out" in suite.npu().expect(0, passed=1).output


def test_when_no_worker_starts_the_session_says_why(suite):
    suite.write('assert "PYTEST_XDIST_WORKER" not in os.environ, "no driver"', "conftest.py")
    suite.write("def test_it(): ...")
    text = suite.npu().expect(1, errors=1)["presmoke.run"].text
    assert "no worker can start" in text and "no driver" in text


def test_fail_on_flaky_is_the_gates(suite, project):
    project.write("presmoke.toml", "fail_on_flaky = true")
    suite.write('def test_it(): assert CARDS != ["0"], "ret=507033"')
    suite.npu().expect(1, passed=1, errors=1)
