"""What must hold of every run, checked against its events alone."""

from collections import Counter, defaultdict

from presmoke.model.case import Stage
from presmoke.model.events import (
    AttemptFinished,
    CardQuarantined,
    CaseEvent,
    CaseFinished,
    CaseReopened,
    HostLost,
    RunStopped,
    StageFinished,
    StageStarted,
)
from presmoke.model.outcome import Ending, Purpose, Reason, Sign, Status

SHARING = (Purpose.FIRST, Purpose.REPEAT)


class Audit:
    def __init__(self, simulation):
        self.simulation = simulation
        self.cases = {case.id: case for case in simulation.cases}
        self.hosts = {host.name: host for host in simulation.hosts}
        self.running = {}
        self.last_holder = {}
        """Of each lock of each host."""
        self.earlier_cards = {}
        self.outcomes = {}
        self.ever_ended = set()
        self.good_stages = defaultdict(set)
        """Of each case and host, the stages that ended well since those before them did."""
        self.passes = {}
        self.quarantined = set()
        self.stopped = False
        self.setups = {}
        """By id and host: begun, passed or torn down."""

    def replay(self):
        for event in self.simulation.events:
            match event:
                case CaseEvent() if self.cases[event.case].is_setup:
                    self.setup_event(event)
                case StageStarted():
                    self.stage_started(event)
                case StageFinished():
                    self.stage_finished(event)
                case AttemptFinished() if event.status is Status.PASS:
                    self.attempt_passed(event)
                case CaseFinished():
                    self.case_finished(event)
                case CaseReopened():
                    del self.outcomes[event.case]
                case CardQuarantined():
                    self.quarantined.add((event.host, event.card))
                case HostLost():
                    self.running = {c: e for c, e in self.running.items() if e.host != event.host}
                case RunStopped():
                    self.stopped = True
        self.at_the_end()
        return self

    def setup_event(self, event):
        key = event.case, getattr(event, "host", None)
        if isinstance(event, StageStarted) and event.stage is Stage.CLEANUP:
            assert self.setups[key] != "torn down"
            users = (c for c, e in self.running.items() if e.host == event.host)
            assert not any(event.case in self.cases[user].setups for user in users)
            self.setups[key] = "torn down"
        elif isinstance(event, StageStarted):
            assert not self.stopped and self.setups.setdefault(key, "begun") != "torn down"
            self.check_setups(event)
        elif isinstance(event, AttemptFinished) and event.status is Status.PASS:
            self.setups[key] = "passed"
        elif isinstance(event, CaseFinished):
            self.outcomes[event.case] = event

    def check_setups(self, event):
        for name in self.cases[event.case].setups:
            assert self.setups[name, event.host] == "passed", "it ran without its set-up"

    def stage_started(self, event):
        case, slots = self.cases[event.case], self.hosts[event.host].slots
        assert not self.stopped, "a stage started after the run was stopped"
        assert event.case not in self.running, "two stages of one case at once"
        self.running[event.case] = event
        self.check_locks(event, case)
        if any(host.written for host in self.hosts.values()):
            directories = [self.cases[name].commands[Stage.RUN].directory for name in self.running]
            assert directories.count("/shared") <= 1, "two cases write to one directory"
        assert not {(event.host, card) for card in event.cards} & self.quarantined or (
            self.earlier_cards.get(event.case) == (event.attempt, event.cards)
        ), "a card was given out in quarantine"
        self.earlier_cards[event.case] = event.attempt, event.cards
        if event.stage is Stage.CLEANUP:
            members = [c.id for c in self.cases.values() if case.group and c.group == case.group]
            assert all(member in self.ever_ended for member in [case.id, *members])
            return
        if event.case in self.outcomes:
            assert event.purpose is Purpose.CONTROL, "a stage ran after the outcome"
            assert self.outcomes[event.case].status is Status.PASS and not case.group
            assert not any(case.id in c.needs + c.after for c in self.cases.values())
        assert case.skip_reason is None
        self.check_setups(event)
        assert not set(case.requires) & set(self.hosts[event.host].missing_programs)

        if event.stage in case.card_stages:
            assert len(set(event.cards)) == case.cards, "a card stage without its cards"
        here = [other for other in self.running.values() if other.host == event.host]
        booked = Counter(card for other in here for card in other.cards)
        assert max(booked.values(), default=0) <= slots.npu_slots, "a card is over-booked"
        for other in (other for other in here if other.cards):
            is_alone = self.cases[other.case].must_be_alone or other.purpose not in SHARING
            assert not is_alone or booked[other.cards[0]] == 1, "it is not alone"
        builds = [other for other in here if other.stage is Stage.BUILD and not other.cards]
        assert len(builds) <= slots.builds

        for need in case.needs:
            assert self.outcomes[need].status is Status.PASS
            assert self.passes[need, self.outcomes[need].attempt] == event.host
        if event.stage is Stage.RUN:
            assert self.ever_ended.issuperset(case.after)
            built = self.good_stages[event.case, event.host]
            assert Stage.BUILD not in case.commands or Stage.BUILD in built, "it ran unbuilt"

    def check_locks(self, event, case):
        """A build counts only while no other case has had one of its locks."""
        for lock in case.locks:
            holder = self.last_holder.get((event.host, lock), case.id)
            if holder != case.id:
                rival = self.running.get(holder)
                assert not rival or rival.host != event.host, "a lock is held twice"
                self.good_stages[holder, event.host].clear()
            self.last_holder[event.host, lock] = case.id

    def stage_finished(self, event):
        del self.running[event.case]
        good = self.good_stages[event.case, event.host]
        good.difference_update(list(Stage)[list(Stage).index(event.stage) :])
        if event.stage is Stage.CLEANUP:
            good.clear()
        elif event.ending is Ending.EXITED and event.rc == 0:
            good.add(event.stage)

    def attempt_passed(self, event):
        wanted = set(self.cases[event.case].commands) - {Stage.CLEANUP}
        assert self.good_stages[event.case, event.host] == wanted, "a false pass"
        self.passes[event.case, event.attempt] = event.host

    def case_finished(self, event):
        assert event.case not in self.outcomes, "two outcomes for one case"
        self.outcomes[event.case] = event
        self.ever_ended.add(event.case)
        if event.status is Status.PASS:
            assert (event.case, event.attempt) in self.passes, "green without a pass"
        else:
            assert event.reason

    def at_the_end(self):
        assert not self.running
        record = self.simulation.record()
        for (name, host), state in self.setups.items():
            if host in self.simulation.desks and Stage.CLEANUP in self.cases[name].commands:
                assert state == "torn down"
        if not self.stopped:
            assert self.outcomes.keys() == self.cases.keys()
            for desk in self.simulation.desks.values():
                assert not desk.leases and not desk.requests, "a lease outlived the run"
        assert len(self.quarantined) < sum(len(host.cards) for host in self.hosts.values())
        if record.verdict is Status.PASS:
            assert not self.stopped
            assert all(event.status is not Status.FAIL for event in self.outcomes.values())
        for result in record.results:
            if result.status is Status.PASS and result.case.flaky is None:
                assert result.case.xfail is None
                self.check_forgiveness(result)

    def check_forgiveness(self, result):
        """Only a timeout, or a failure on a card that went into quarantine, may be forgiven."""
        for attempt in result.attempts:
            if attempt.kind is Reason.NONZERO_RC and attempt.sign is not Sign.BUSY:
                cards = {(attempt.host, card) for card in attempt.cards}
                assert cards & self.quarantined, f"{result.case.id} was forgiven"
