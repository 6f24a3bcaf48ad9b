"""How this machine and a remote host carry out controls, probes and rests."""

import socket
import time

import pytest

from presmoke.accel.virtual import Virtual
from presmoke.cards import ports
from presmoke.cards.lock_dir import LockDir
from presmoke.model.case import Stage
from presmoke.model.events import AttemptKept
from presmoke.model.messages import (
    AbortStages,
    FileAttempt,
    NoteQuarantine,
    Release,
)
from presmoke.model.outcome import CodeGroup, Ending, Purpose, Status
from tests.support.driver import A, drive


@pytest.mark.parametrize("hosts", [None, "local:1"])
def test_a_control_and_a_probe_leave_only_their_logs(project, hosts):
    run = """[ "$(cat "$BUILD_DIR/x")" = built ]; echo spoilt > "$BUILD_DIR/x"
        for it in "$PRESMOKE_ARTIFACT_DIR" "$ASCEND_PROCESS_LOG_PATH"; do
            touch "$it/on-$ASCEND_RT_VISIBLE_DEVICES"
        done
        echo "ran on $ASCEND_RT_VISIBLE_DEVICES"; [ $ASCEND_RT_VISIBLE_DEVICES != 2 ] || sleep 300
    """
    project.runner("a", build='echo built > "$BUILD_DIR/x"', run=run, clean="echo cleaned")
    project.write("cases/a/case.toml", "")

    async def story(host):
        assert host.info.has_probe
        checks = [await host.probe(card) for card in range(3)]
        assert [check.status for check in checks] == [Status.PASS, Status.FAIL, Status.SKIP]
        assert checks[1].reason == "saw 1"
        assert "\nsaw 1\n" in (host.run_dir / checks[1].log_file).read_text()

        await host.stage(1, Stage.BUILD, fresh=True)
        await host.stage(1, Stage.RUN, cards=(0,), leases=(1,))
        host.send(FileAttempt, A, 1, Status.PASS, (0,), "first")
        for card, limit, rc in ((1, None, 0), (2, 0.5, 124)):
            control = {"purpose": Purpose.CONTROL, "cards": (card,), "leases": (card + 1,)}
            event = await host.stage(1, Stage.RUN, time_limit=limit, **control)
            assert event.is_control and event.rc == rc
            host.send(FileAttempt, A, 1, Status.FAIL, (card,), f"control{card}", is_control=True)
        assert (await host.stage(1, Stage.CLEANUP)).rc == 0

    probe = 'card=$ASCEND_RT_VISIBLE_DEVICES; [ $card != 2 ] || echo "EL0005: occupied"'
    host = drive(project, story, hosts=hosts, probe=f'{probe}; echo "saw $card"; exit $card')
    assert not any(isinstance(reply, AttemptKept) for reply in host.replies)
    assert [path.name for path in host.run_dir.rglob("on-*")] == ["on-0"]
    assert "cleaned" in (host.run_dir / "first/results/logs/a__npu.log").read_text()
    log = (host.run_dir / "control1/results/logs/a__npu.log").read_text()
    assert "\nran on 1\n" in log and "cleaned" not in log


def test_a_probe_that_hangs_fails_and_one_that_is_aborted_does_not(project):
    project.case("a")

    async def story(host):
        check = await host.probe(0)
        assert (check.status, check.reason) == (Status.FAIL, "timeout after 0.5 s")
        host.send(AbortStages)
        assert (await host.probe(1)).status is Status.SKIP

    drive(project, story, probe="sleep 300", probe_timeout=0.5)


def test_a_build_sees_no_card_that_is_in_quarantine_and_must_be_there_for_a_retry(project):
    project.case("a", build='echo $ASCEND_RT_VISIBLE_DEVICES >> "$NOTES/cards"')

    async def story(host):
        event = await host.stage(1, Stage.RUN)
        assert event.ending is Ending.BROKEN and "not built here" in event.problem
        for card in range(3):
            host.send(NoteQuarantine, card, "it hangs")
            await host.stage(1, Stage.BUILD)

    drive(project, story)
    assert project.noted("cards") == ["1", "2", "2"]


def test_a_card_that_was_busy_rests(project):
    project.case("a", run="echo 'EJ0001: the previous job is still running'; false")

    async def story(host):
        await host.lease(1, 0)
        event = await host.stage(1, Stage.RUN, cards=(0,), leases=(1,))
        assert event.code_group is CodeGroup.BUSY
        released = time.monotonic()
        host.send(Release, 1)
        await host.lease(2, 0)
        assert time.monotonic() - released >= Virtual.busy_rest_s

    drive(project, story)


@pytest.mark.parametrize("offset", [None, 31])
def test_ports_that_another_program_holds_are_not_handed_out(tmp_path, monkeypatch, offset):
    monkeypatch.setattr(ports.random, "randrange", lambda _: 0)
    lock, first = ports.take_ports(LockDir(tmp_path))
    lock.give_back()
    port = first.master if offset is None else first.hccl_base + offset
    with socket.create_server(("127.0.0.1", port)):
        lock, second = ports.take_ports(LockDir(tmp_path))
    lock.give_back()
    assert second != first
