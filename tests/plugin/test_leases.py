"""`pytest --npu`: which cards the workers get."""

import pytest

from tests.support.npu_smi import install_npu_smi
from tests.support.project import wait_until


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

        @pytest.mark.npu(cards=2)
        def test_collective(): ...
    """)
    session = suite.run("--npu", "-n", "auto").expect(0, passed=3, skipped=2)
    assert sorted(project.noted("conftest")) == ["None 0", "gw0 0", "gw1 2"]
    assert "npu: cards 0 and 2 (910B3), 2 workers" in session.output
    assert "card 1 is left out: health is Critical" in session.output
    assert {session[f"test_lease[{n}]"].properties["npu_cards"] for n in (0, 1)} == {"0", "2"}
    assert "needs dav-2002, and this card is dav-2201" in session["test_other_chip"].text
    assert "needs 2 cards, and this worker has 1" in session["test_collective"].text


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
            assert n == 0
    """)
    suite.run("--npu").expect(1, passed=1, failed=3)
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
        (["missing.py"], "file or directory not found: missing.py"),
        (["typo.py"], 'unknown arch "dav-2210" (did you mean "dav-2201"?)'),
        (["own_cards.py"], 'changed ASCEND_RT_VISIBLE_DEVICES from "0" to "7"'),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(suite, arguments, message):
    suite.write('@pytest.mark.npu(arch="dav-2210")\ndef test_it(): ...', "typo.py")
    suite.write('os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "7"', "own_cards.py")
    session = suite.npu(*arguments)
    assert session.code == pytest.ExitCode.USAGE_ERROR and message in session.output
    assert "Traceback" not in session.output
