"""The rules of blame and of the queue, each in a simulated run."""

import random

import pytest

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.events import CaseFinished, StageStarted
from presmoke.schedule.scheduler import Policy
from tests.schedule import blame_trials
from tests.schedule.simulator import Effect, Simulation, make_case, make_host
from tests.schedule.world import TIMEOUT_S, Fault, World

SEEDS = range(20)
CARD_FAULTS = [Fault.HANGS, Fault.FAILS, Fault.WRONG, Fault.SKIPS]


def suite(count=40, **keys):
    return [make_case(f"c{number}", **keys) for number in range(count)]


def simulate(cases, cards, behave, **policy):
    return Simulation(cases, [make_host("h", cards)], behave, Policy(**policy)).run()


def with_bad_card(seed, fault, card=1):
    return World(random.Random(seed), bad_cards={CardRef("h", card): fault})


def quarantined(record):
    return [card.card.id for card in record.cards.values() if card.state == "quarantined"]


def attempts(record):
    return sum(len(result.attempts) for result in record.results)


@pytest.mark.parametrize("fault", CARD_FAULTS)
@pytest.mark.parametrize(("cards", "per_case"), [(2, 1), (4, 1), (4, 2)])
def test_a_bad_card_fails_no_case_and_goes_into_quarantine_alone(fault, cards, per_case):
    for seed in SEEDS:
        cases = suite(60, cards=per_case)
        record = simulate(cases, cards, with_bad_card(seed, fault)).record()
        assert record.counts["PASS"] == 60, seed
        assert quarantined(record) == [1], seed
        assert {result.blame for result in record.flaky} == {"card"}, seed


@pytest.mark.parametrize("fault", CARD_FAULTS)
def test_a_card_that_goes_bad_halfway_is_found_too(fault):
    for seed in SEEDS:
        world = World(random.Random(seed))
        simulation = Simulation(suite(160), [make_host("h", 4)], world)
        simulation.at(5, lambda world=world: world.bad_cards.update({CardRef("h", 1): fault}))
        record = simulation.run().record()
        assert (record.counts["PASS"], quarantined(record)) == (160, [1]), seed


@pytest.mark.parametrize("fault", [Fault.HANGS, Fault.FAILS, Fault.WRONG])
def test_a_suite_that_is_all_broken_blames_no_card_and_wastes_few_attempts(fault):
    for seed in SEEDS:
        cases = suite()
        world = World(random.Random(seed), broken={case.id: fault for case in cases})
        record = simulate(cases, 4, world).record()
        assert (record.counts["FAIL"], quarantined(record)) == (40, []), seed
        assert attempts(record) <= 48, seed


def test_a_failure_on_a_bad_card_waits_out_a_time_in_which_no_card_is_trusted():
    """The good card begins with two broken cases, so that both cards are held at once."""

    def behave(order):
        fails = order.cards == (1,) or (order.cards and order.key.id in ("c0", "c3", "c4"))
        return Effect(0.1 if order.cards == (1,) else 1, rc=int(bool(fails)))

    record = simulate(suite(12, stages=[Stage.RUN]), 2, behave).record()
    assert [result.case.id for result in record.failures] == ["c0", "c3", "c4"]
    assert quarantined(record) == [1]


def test_a_dead_card_does_not_swallow_a_matrix():
    record = simulate(suite(kin="sample"), 4, with_bad_card(0, Fault.FAILS)).record()
    assert (record.counts["PASS"], quarantined(record)) == (40, [1])


def test_the_last_card_is_never_quarantined():
    record = simulate(suite(3), 1, with_bad_card(0, Fault.WEDGES, card=0)).record()
    assert (record.counts["FAIL"], quarantined(record)) == (3, [])


def test_a_process_that_survives_sigkill_puts_its_card_in_quarantine_at_once():
    record = simulate(suite(), 4, with_bad_card(0, Fault.WEDGES)).record()
    assert (record.counts["PASS"], quarantined(record), attempts(record)) == (40, [1], 41)
    assert "survived SIGKILL" in record.cards["h", 1].evidence


@pytest.mark.parametrize("fault", CARD_FAULTS)
def test_no_retries_means_no_controls_either(fault):
    record = simulate(suite(), 4, with_bad_card(0, fault), retries=0).record()
    assert (attempts(record), quarantined(record)) == (40, [])


def test_a_case_that_needs_every_card_fails_once_one_is_in_quarantine():
    cases = [*suite(), make_case("all", cards=4, after=tuple(f"c{n}" for n in range(40)))]
    record = simulate(cases, 4, with_bad_card(0, Fault.FAILS)).record()
    assert [(r.case.id, r.reason) for r in record.failures] == [("all", "needs 4 cards")]


def test_max_failures_ends_a_broken_suite_early():
    cases = suite(200)
    world = World(random.Random(0), broken={case.id: Fault.FAILS for case in cases})
    record = simulate(cases, 4, world, max_failures=3).record()
    assert record.is_partial and attempts(record) < 100


def test_a_case_of_several_cards_is_not_starved_by_a_stream_of_single_ones():
    cases = suite(200)
    cases.insert(20, make_case("wide", cards=4))
    events = simulate(cases, 4, World(random.Random(0))).events
    runs = [e.case for e in events if isinstance(e, StageStarted) and e.cards]
    assert runs.index("wide") < 60


def test_no_card_waits_while_a_built_case_does():
    def behave(order):
        return Effect(1 if order.cards else 0)

    assert simulate(suite(40), 4, behave).makespan == 10


def test_a_hanging_card_holds_up_only_its_own_case():
    def behave(order):
        return world(order) if order.cards == (1,) else Effect(1 if order.cards else 0)

    world = with_bad_card(0, Fault.HANGS)
    events = simulate(suite(12), 4, behave).events
    assert max(e.time for e in events if isinstance(e, CaseFinished)) == TIMEOUT_S + 1


@pytest.mark.parametrize("fault", CARD_FAULTS)
def test_a_bad_card_is_told_from_broken_and_flaky_cases(fault):
    for each in (s for s in blame_trials.SUITES if 4 <= s.cases <= 40 and not s.pairs):
        for seed in range(5):
            errors, _ = blame_trials.trial(each, fault, seed)
            assert not any(errors), (each, seed)
