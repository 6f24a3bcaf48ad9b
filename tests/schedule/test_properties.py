"""The real scheduler over random graphs, hosts and faults. See audit.py for the properties."""

import random
from functools import partial

import pytest

from presmoke.blame.case_rules import CaseRules
from presmoke.model.case import Stage
from presmoke.model.events import CaseFinished, RunResumed, RunStopped, StageStarted
from presmoke.model.outcome import Purpose, Status
from presmoke.record.fold import RecordBuilder
from presmoke.run.resume import progress as progress_of
from tests.schedule.audit import Audit
from tests.schedule.scenarios import random_cases, random_simulation
from tests.schedule.simulator import Effect, Simulation, is_of_a_control, make_case, make_host
from tests.schedule.world import World

SEEDS_PER_TEST = 200


def check(seeds, check_one):
    for seed in seeds:
        try:
            check_one(seed)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error


@pytest.mark.parametrize("first", range(0, 1000, SEEDS_PER_TEST))
def test_every_run_ends_with_one_true_outcome_per_case(first):
    seeds = range(first, first + SEEDS_PER_TEST)
    check(seeds, lambda seed: Audit(random_simulation(seed).run()).replay())


def test_sound_cases_on_sound_cards_pass_at_the_first_attempt():
    def check_one(seed):
        rng = random.Random(seed)
        record = Simulation(random_cases(rng), [make_host("h", 4)], World(rng)).run().record()
        assert record.verdict is Status.PASS
        for result in record.results:
            assert len(result.attempts) == (result.status is Status.PASS)
            assert result.status is Status.PASS or "skipped" in result.reason

    check(range(SEEDS_PER_TEST), check_one)


def test_a_resume_runs_just_what_has_no_outcome():
    def check_one(seed):
        first = random_simulation(seed, mishaps=False)
        first.at(seed % 7, partial(first.tell, RunStopped(reason="interrupted")))
        stopped = first.run().record()
        second = random_simulation(seed, mishaps=False)
        second.policy = second.policy._replace(max_failures=None)
        progress = progress_of(RecordBuilder(stopped.directory, stopped.events))
        record = second.run(progress).record(before=[*stopped.events, RunResumed()])

        settled = {result.case.key for result in stopped.results if result.is_final}
        own = (event for event in second.events if not is_of_a_control(event))
        touched = {e.key for e in own if isinstance(e, StageStarted | CaseFinished)}
        setups = {case.key for case in second.cases if case.is_setup}
        assert (
            touched - setups == {result.case.key for result in stopped.results} - settled - setups
        )
        assert {result.case.key for result in stopped.failures if result.is_final} <= {
            result.case.key for result in record.failures
        }
        assert not record.is_partial

    check(range(SEEDS_PER_TEST), check_one)


def with_slow_controls(seed):
    """Cases of two cards fail at random. Card 0 goes bad while the first control is verified."""
    rng, bad = random.Random(seed), set()

    def behave(order):
        is_control = order.purpose is Purpose.CONTROL
        if is_control and order.stage is Stage.VERIFY:
            bad.add(0)
            return Effect(5)
        is_unlucky = order.cards and not is_control and rng.random() < 0.5
        return Effect(bool(order.cards), rc=int(bool(is_unlucky or bad.intersection(order.cards))))

    cases = [make_case(f"c{number}", cards=2) for number in range(8)]
    return Simulation(cases, [make_host("h", 4)], behave)


@pytest.mark.parametrize(
    ("simulation", "seeds"), [(random_simulation, 200), (with_slow_controls, 30)]
)
def test_the_reports_replay_agrees_with_the_judge(monkeypatch, simulation, seeds):
    """The reports know only the journal, and must find the same attempts open, void and blamed."""
    judged = []
    note = CaseRules.note
    monkeypatch.setattr(CaseRules, "note", lambda rules, a: (judged.append(a), note(rules, a)))

    def facts(attempt):
        cards = sorted((card.host, card.card.id) for card in attempt.open_on)
        return attempt.result.sign, attempt.is_void, attempt.is_second_try, cards

    def check_one(seed):
        judged.clear()
        record = simulation(seed).run().record()
        builder = RecordBuilder(record.directory, record.events)
        replayed = {
            (key, attempt.number): facts(builder.evidence.judged[attempt])
            for key, result in builder.results.items()
            for attempt in result.attempts
            if attempt in builder.evidence.judged
        }
        with_a_result = (attempt for attempt in judged if not attempt.result.kind.cuts_short)
        assert replayed == {(a.case.key, a.result.attempt): facts(a) for a in with_a_result}

    check(range(seeds), check_one)
