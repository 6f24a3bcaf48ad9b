"""`pytest --npu`: however a session ends, the verdict is true and the host is clean."""

import signal

import psutil
import pytest

from presmoke.cards.lock_dir import LockDir
from tests.support.project import wait_until

STUBBORN_CHILD = """
    def start_a_stubborn_child():
        script = 'trap "" TERM; echo $$ >> "$NOTES/children"; exec sleep 300'
        subprocess.run(["setsid", "-f", "bash", "-c", script])
        wait_until(lambda: noted("children"))
"""


def test_a_timeout_ends_the_workers_children_before_the_card_is_used_again(suite):
    suite.write(f"""{STUBBORN_CHILD}
    @pytest.fixture
    def child():
        start_a_stubborn_child()

    @pytest.mark.timeout(1, func_only=True)
    def test_stops_itself(child):
        os.kill(os.getpid(), signal.SIGSTOP)

    def test_next():
        assert not os.path.exists("/proc/" + noted("children")[0])
    """)
    session = suite.npu(cards=1).expect(1, passed=1, failed=1)
    assert "Timeout (>1s)" in session["test_stops_itself"].text


def test_when_pytest_is_killed_the_card_stays_locked_until_the_tree_is_gone(suite, project):
    suite.write(f"""{STUBBORN_CHILD}
    def test_it():
        start_a_stubborn_child()
        note("worker", os.getpid())
        hang_with_the_gil()
    """)
    session = suite.start("--npu", "--npu-cards=virtual:1")
    pids = wait_until(lambda: project.noted("worker")) + project.noted("children")
    session.process.kill()
    session.wait()
    locks = LockDir(project.host / "card-locks")
    with open(wait_until(lambda: locks.try_lock("virtual-0.lock"))):
        assert not any(psutil.pid_exists(int(pid)) for pid in pids)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_tears_fixtures_down_and_leaves_a_red_report(suite, project, number):
    suite.write("""
        @pytest.fixture(scope="session")
        def device():
            yield
            note("device", "down")

        def test_first(device): ...

        def test_slow(device):
            note("slow")
            time.sleep(300)

        def test_never(): ...
    """)
    session = suite.start("--npu", "--npu-cards=virtual:2")
    wait_until(lambda: project.noted("slow"))
    session.process.send_signal(number)
    session.wait().expect(2, passed=1, failed=1, errors=1)
    assert f"interrupted by {number.name}; 1 of 3 tests did not run" in session["presmoke.run"].text
    assert project.noted("device") == ["down"]


def test_x_stops_at_a_failure_that_stands_and_lf_returns_to_it(suite):
    suite.write("""
        @pytest.mark.parametrize("n", range(6))
        def test_it(n):
            assert n != 1
    """)
    session = suite.npu("-x")
    assert session.code == 1 and session["test_it[1]"].outcome == "failure"
    assert "test_it[3]" not in session.outcomes
    suite.npu("--lf").expect(1, failed=1)


def test_pytest_exit_in_a_test_is_never_green(suite):
    suite.write("""
        def test_leaves():
            pytest.exit("enough", returncode=0)

        def test_never(): ...
    """)
    suite.npu().expect(2, failed=1, errors=1)


def test_errors_of_collection_and_of_a_last_teardown_are_reported_once(suite):
    suite.write("import no_such_module", "test_broken.py")
    suite.write("""
        @pytest.fixture(scope="session")
        def device():
            yield
            raise RuntimeError("cannot finalize")

        def test_it(device): ...

        def test_without_it(): ...
    """)
    session = suite.npu("-n", "2")
    assert session.code == 1 and "2 passed, 2 errors" in session.output
    assert sorted(t.outcome for t in session.testcases) == ["error", "error", "passed"]
    assert "cannot finalize" in session["test_it"].text and "no_such_module" in session.output


def test_a_worker_that_crashes_as_it_exits_makes_the_session_red(suite):
    suite.write("""
        import atexit

        def test_it():
            atexit.register(ctypes.string_at, 0)
    """)
    text = suite.npu().expect(1, passed=1, errors=1)["presmoke.run"].text
    assert "as it exited, worker gw0 on card 0 crashed: exit code 139 (SIGSEGV)" in text


def test_a_failure_names_the_processes_that_earlier_tests_left(suite, project):
    suite.write(
        f"""{STUBBORN_CHILD}
    def test_tidy():
        subprocess.run(["true"])

    def test_leaves_a_child():
        start_a_stubborn_child()

    def test_victim():
        assert not os.path.exists("/proc/" + noted("children")[0])
    """.replace('trap "" TERM; ', "")
    )
    text = suite.npu("--npu-retries=0").expect(1, passed=2, failed=1)["test_victim"].text
    (line,) = (line for line in text.splitlines() if "started by" in line)
    assert line.startswith(f"pid {project.noted('children')[0]}, ")
    assert line.endswith("sleep 300', started by test_it.py::test_leaves_a_child")


def test_workers_that_collect_different_tests_make_the_session_red(suite):
    suite.write("""
        @pytest.mark.parametrize("card", CARDS)
        def test_it(card): ...
    """)
    session = suite.npu("-n", "2")
    assert session.code == 1 and "collected other tests" in session["presmoke.run"].text


def test_an_empty_selection_has_pytests_exit_code_unless_it_is_allowed(suite):
    suite.write("def test_it(): ...")
    assert suite.npu("-k", "nosuch").code == pytest.ExitCode.NO_TESTS_COLLECTED
    suite.project.write("presmoke.toml", "allow_empty = true")
    suite.npu("-k", "nosuch").expect(0)
