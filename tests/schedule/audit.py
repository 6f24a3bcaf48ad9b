"""What must hold of every run, checked against its events alone."""

from collections import Counter

from presmoke.model.case import Stage
from presmoke.model.events import (
    AttemptFinished,
    CardQuarantined,
    CaseFinished,
    CaseReopened,
    HostLost,
    RunStopped,
    StageFinished,
    StageStarted,
)
from presmoke.model.outcome import NOT_RUN, Ending, Status


class Audit:
    def __init__(self, simulation):
        self.simulation = simulation
        self.cases = {case.id: case for case in simulation.cases}
        self.hosts = {host.name: host for host in simulation.hosts}
        self.running = {}
        self.in_progress = {}
        """The host of each case that has begun and has no outcome."""
        self.outcomes = {}
        self.ever_ended = set()
        self.good_stages = {case: {} for case in self.cases}
        """The host on which each stage last ended well, since the stages before it did."""
        self.passes = {}
        self.quarantined = set()
        self.stopped = False

    def replay(self):
        for event in self.simulation.events:
            match event:
                case StageStarted():
                    self.stage_started(event)
                case StageFinished():
                    self.stage_finished(event)
                case AttemptFinished() if event.status is Status.PASS:
                    self.attempt_passed(event)
                case AttemptFinished() if event.reason == NOT_RUN:
                    self.in_progress.pop(
                        event.case, None
                    )  # It leaves the host, which lost its cards.
                case CaseFinished():
                    self.case_finished(event)
                case CaseReopened():
                    del self.outcomes[event.case]
                case CardQuarantined():
                    self.quarantined.add((event.host, event.card))
                case HostLost():
                    self.running = {c: e for c, e in self.running.items() if e.host != event.host}
                    self.in_progress = {
                        c: h for c, h in self.in_progress.items() if h != event.host
                    }
                case RunStopped():
                    self.stopped = True
        self.at_the_end()
        return self

    def stage_started(self, event):
        case, slots = self.cases[event.case], self.hosts[event.host].slots
        assert not self.stopped, "a stage started after the run was stopped"
        assert event.case not in self.running, "two stages of one case at once"
        self.running[event.case] = event
        if event.stage is Stage.CLEANUP:
            members = [c.id for c in self.cases.values() if case.group and c.group == case.group]
            assert all(member in self.ever_ended for member in [case.id, *members])
            return
        assert event.case not in self.outcomes, "a stage ran after the outcome"
        assert case.skip_reason is None
        assert not set(case.requires) & set(self.hosts[event.host].missing_programs)

        if event.stage in case.card_stages:
            assert len(set(event.cards)) == case.cards, "a card stage without its cards"
        here = [other for other in self.running.values() if other.host == event.host]
        booked = Counter(card for other in here for card in other.cards)
        assert max(booked.values(), default=0) <= slots.npu_slots, "a card is over-booked"
        builds = [other for other in here if other.stage is Stage.BUILD and not other.cards]
        assert len(builds) <= slots.builds

        self.in_progress[event.case] = event.host
        for other, host in self.in_progress.items():
            if other != event.case and host == event.host:
                assert not set(case.locks) & set(self.cases[other].locks), "a lock is held twice"
        for need in case.needs:
            assert self.outcomes[need].status is Status.PASS
            assert self.passes[need, self.outcomes[need].attempt] == event.host
        if event.stage is Stage.RUN:
            assert self.ever_ended.issuperset(case.after)

    def stage_finished(self, event):
        del self.running[event.case]
        if event.stage is Stage.CLEANUP:
            return
        good = self.good_stages[event.case]
        for stage in list(Stage)[list(Stage).index(event.stage) :]:
            good.pop(stage, None)
        if event.ending is Ending.EXITED and event.rc == 0:
            good[event.stage] = event.host

    def attempt_passed(self, event):
        wanted = set(self.cases[event.case].commands) - {Stage.CLEANUP}
        assert self.good_stages[event.case] == dict.fromkeys(wanted, event.host), "a false pass"
        self.passes[event.case, event.attempt] = event.host

    def case_finished(self, event):
        assert event.case not in self.outcomes, "two outcomes for one case"
        self.outcomes[event.case] = event
        self.ever_ended.add(event.case)
        self.in_progress.pop(event.case, None)
        if event.status is Status.PASS:
            assert (event.case, event.attempt) in self.passes, "green without a pass"
        else:
            assert event.reason

    def at_the_end(self):
        assert not self.running
        record = self.simulation.record()
        if not self.stopped:
            assert self.outcomes.keys() == self.cases.keys()
            for desk in self.simulation.desks.values():
                assert not desk.leases and not desk.requests, "a lease outlived the run"
        assert len(self.quarantined) < sum(len(host.cards) for host in self.hosts.values())
        if record.verdict is Status.PASS:
            assert not self.stopped
            assert all(event.status is not Status.FAIL for event in self.outcomes.values())
        for result in record.results:
            if result.status is Status.PASS:
                self.check_forgiveness(result)

    def check_forgiveness(self, result):
        """Only a timeout, or a failure on a card that went into quarantine, may be forgiven."""
        for attempt in result.attempts:
            if attempt.status is Status.FAIL and attempt.reason == "nonzero rc":
                cards = {(attempt.host, card) for card in attempt.cards}
                assert cards & self.quarantined, f"{result.case.id} was forgiven"
