"""The real scheduler over random graphs, hosts and faults. See audit.py for the properties."""

import random
from functools import partial

import pytest

from presmoke.blame.case_rules import CaseRules
from presmoke.model.events import CaseFinished, RunResumed, RunStopped, StageStarted
from presmoke.model.outcome import Status
from presmoke.record.fold import RecordBuilder
from presmoke.run.resume import progress as progress_of
from tests.schedule.audit import Audit
from tests.schedule.scenarios import random_cases, random_simulation
from tests.schedule.simulator import Simulation, is_of_a_control, make_host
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


def test_the_reports_replay_agrees_with_the_judge(monkeypatch):
    """The reports know only the journal, and must find the same attempts open, void and blamed."""
    judged = []
    note = CaseRules.note
    monkeypatch.setattr(CaseRules, "note", lambda rules, a: (judged.append(a), note(rules, a)))

    def facts(attempt):
        cards = sorted((card.host, card.card.id) for card in attempt.open_on)
        return attempt.result.sign, attempt.is_void, attempt.is_second_try, cards

    def check_one(seed):
        judged.clear()
        record = random_simulation(seed).run().record()
        builder = RecordBuilder(record.directory, record.events)
        replayed = {
            (key, attempt.number): facts(builder.evidence.judged[attempt])
            for key, result in builder.results.items()
            for attempt in result.attempts
            if attempt in builder.evidence.judged
        }
        with_a_result = (attempt for attempt in judged if not attempt.result.kind.cuts_short)
        assert replayed == {(a.case.key, a.result.attempt): facts(a) for a in with_a_result}

    check(range(SEEDS_PER_TEST), check_one)
