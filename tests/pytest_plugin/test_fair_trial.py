"""`pytest --npu`: a test is blamed only after a fair trial, and shares a card without harm."""

from tests.support.npu_smi import info_table, install_npu_smi

SHARING = """
import glob

def neighbours():
    paths = glob.glob(f"{os.environ['NOTES']}/on{CARDS[0]}-*")
    pids = [int(path.rpartition("-")[2]) for path in paths]
    return [pid for pid in pids if pid != os.getpid() and os.path.exists(f"/proc/{pid}")]

note(f"on{CARDS[0]}-{os.getpid()}")
note("workers", *CARDS)
"""


def rows(session):
    return {row["example"].partition("::")[2]: row for row in session.report["results"]}


def cards_tried(row):
    return [card for attempt in row["attempts"] for card in attempt["cards"]]


def test_a_test_that_is_wrong_on_one_card_is_red_and_that_card_has_the_blame(suite):
    suite.write("""
        def test_picky():
            assert CARDS != ["0"]

        @pytest.mark.parametrize("n", range(4))
        def test_sound(n):
            time.sleep(0.05)
    """)
    session = suite.npu("-n", "2").expect(1, passed=4, failed=1)
    picky = rows(session)["test_picky"]
    assert (picky["blame"], picky["flaky"], cards_tried(picky)) == ("card", False, [0, 1] * 3)
    assert "quarantined" not in session.output and "FLAKY" not in session.output


def test_failures_with_one_cause_share_their_second_tries_and_one_new_worker(suite, project):
    suite.write("""
        note("workers", *CARDS)

        @pytest.mark.parametrize("n", range(81))
        def test_kernel(n):
            if n % 2:
                raise RuntimeError(f"no tiling for shape {n} at {object()}")
    """)
    session = suite.npu().expect(1, passed=41, failed=40)
    failures = [row for row in rows(session).values() if row["status"] == "FAIL"]
    assert 40 < sum(len(row["attempts"]) for row in failures) <= 48
    assert {row["blame"] for row in failures} == {"case"}
    assert project.noted("workers") == ["0", "1"]


def test_a_second_try_waits_for_the_end_of_its_group(suite, project):
    suite.write("""
        @pytest.mark.parametrize("n", range(4))
        def test_step(n):
            note("ran", n, *CARDS)
            assert n != 1
    """)
    suite.npu("-n", "1", "--dist", "loadfile").expect(1, passed=3, failed=1)
    assert project.noted("ran") == ["0 0", "1 0", "2 0", "3 0", "1 1"]


def test_a_racy_file_that_comes_first_gets_no_good_card_quarantined(suite):
    racy = """
        @pytest.mark.parametrize("n", range(8))
        def test_racy(n):
            time.sleep(0.02)
            assert CARDS != ["0"] or n == -1
    """
    suite.write(racy, "test_a.py")
    suite.write("def test_sound(): ...", "test_b.py")
    session = suite.npu("-n", "2")
    assert session.code == 1 and "quarantined" not in session.output


def test_a_failure_on_a_full_card_is_no_evidence(suite, project):
    install_npu_smi(project, [0, 1], memory={0: 62000})
    suite.write("""
        @pytest.mark.parametrize("n", range(2))
        def test_large(n):
            if CARDS == ["0"]:
                note("failed")
                raise RuntimeError("the launch failed")
            wait_until(lambda: noted("failed"))
    """)
    session = suite.run("--npu", "-n", "2").expect(0, passed=2)
    assert sorted(map(cards_tried, rows(session).values())) == [[0, 1], [1]]
    assert "case" not in {row["blame"] for row in rows(session).values()}
    assert cards_tried(rows(suite.run("--npu", "-k", "0"))["test_large[0]"]) == [1]


def test_a_test_waits_for_the_memory_that_the_driver_frees_late(suite, project):
    install_npu_smi(project, [0])
    (project.notes / "full").write_text(info_table([0], memory={0: 60000}))
    # The memory comes free once npu-smi has shown it.
    project.program(
        "npu-smi",
        'cd "$NOTES"; if [ "$2" = -m ]; then cat npu-smi.map\n'
        "elif rm held 2>/dev/null; then cat full; else cat npu-smi.info; fi",
    )
    suite.write("""
        def test_first():
            note("held")

        def test_next():
            if noted("held"):
                raise RuntimeError("cannot allocate 12 GiB on the device")

        def test_too_large():
            note("held")
            raise RuntimeError("cannot allocate 99 GiB on the device")
    """)
    session = suite.run("--npu").expect(1, passed=2, failed=1)
    assert rows(session)["test_next"]["blame"] is None
    assert len(rows(session)["test_too_large"]["attempts"]) == 2


def test_no_test_is_blamed_on_a_host_without_cann(suite, project):
    install_npu_smi(project, [0])
    suite.write("""
        def test_plain(): ...

        def test_kernel():
            raise OSError("libascendcl.so: cannot open shared object file")
    """)
    session = suite.run("--npu").expect(1, passed=1, failed=1)
    assert rows(session)["test_kernel"]["blame"] is None
    assert "= presmoke =" in session.output.split("\nCANN is missing on")[0].splitlines()[-1]


def test_tests_that_their_neighbours_spoil_run_again_alone_and_are_not_flaky(suite, project):
    project.write("presmoke.toml", "fail_on_flaky = true")
    tests = """
@pytest.mark.parametrize("n", range(3))
def test_hungry(n):
    if neighbours():
        raise RuntimeError("NPU out of memory. Tried to allocate 12 GiB")

@pytest.mark.npu(exclusive=True)
def test_timed():
    assert not neighbours()

@pytest.mark.parametrize("n", range(6))
def test_small(n):
    time.sleep(0.05)
"""
    suite.write(SHARING + tests)
    options = "-n", "auto", "--npu-workers-per-card=2", "--npu-retries=0"
    session = suite.npu(*options, cards=1).expect(0, passed=10)
    hungry = [f"test_hungry[{n}]" for n in range(3)]
    assert [name for name, row in rows(session).items() if row["needed_alone"]] == hungry
    assert {(row["flaky"], row["blame"]) for row in rows(session).values()} == {(False, None)}
    assert session[hungry[0]].properties["npu_attempts"] == (
        "ran out of memory on card 0 beside other cases, then passed alone on card 0"
    )
    assert len(project.noted("workers")) == 2  # The card drained once, at the end.
    later = rows(suite.npu(*options, cards=1).expect(0, passed=10))
    assert {len(row["attempts"]) for row in later.values()} == {1}
    assert later["test_small[0]"]["attempts"][0]["neighbours"]


def test_neighbours_excuse_a_hang_and_never_a_wrong_result(suite):
    tests = """
def test_racy():
    wait_until(lambda: noted("hung"))
    print("the pool was out of memory, and has grown")
    out_of_memory = 2
    assert out_of_memory + len(neighbours()) == 2

@pytest.mark.timeout(1, func_only=True)
def test_hangs():
    note("hung")
    while neighbours():
        time.sleep(300)

def test_small(): ...
"""
    suite.write(SHARING + tests)
    session = suite.npu("-n", "3", "--npu-workers-per-card=3", cards=1)
    session.expect(1, passed=2, failed=1)
    racy, hangs = rows(session)["test_racy"], rows(session)["test_hangs"]
    assert racy["evidence"] == "failed on card 0 beside other cases, then passed alone on card 0"
    assert hangs["needed_alone"] and not hangs["flaky"]


def test_a_card_without_room_for_every_worker_gets_fewer(suite):
    tests = """
if os.environ["PYTEST_XDIST_WORKER"] != "gw0":
    raise RuntimeError("NPU out of memory")

def test_it(): ...
"""
    suite.write(tests)
    session = suite.npu("-n", "2", "--npu-workers-per-card=2", cards=1).expect(0, passed=1)
    assert "card 0 gets at most 1 worker, as one more did not start" in session.output
