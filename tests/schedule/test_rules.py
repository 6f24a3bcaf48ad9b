"""The rules of blame and of the queue, each in a simulated run."""

import random

import pytest
from msgspec.structs import replace

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.events import CaseFinished, StageStarted
from presmoke.model.outcome import Purpose, Status
from presmoke.schedule.scheduler import Policy
from tests.schedule import blame_trials
from tests.schedule.audit import Audit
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
    record = simulate(suite(sample="sample"), 4, with_bad_card(0, Fault.FAILS)).record()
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


@pytest.mark.parametrize("fault", [*CARD_FAULTS, blame_trials.SOME_KERNELS])
def test_a_bad_card_is_told_from_broken_and_flaky_cases(fault):
    for each in (
        s for s in blame_trials.SUITES if 4 <= s.cases <= 40 and s.cards > 1 and not s.pairs
    ):
        for seed in range(3):
            errors, _ = blame_trials.trial(each, fault, seed)
            assert not any(errors), (each, seed)


def runs_of(simulation):
    return [e for e in simulation.events if isinstance(e, StageStarted) and e.cards]


def test_several_cards_are_an_aligned_block_of_physical_ids():
    host = make_host("h", 6)
    cards = tuple(replace(card, physical_id=card.id + 1) for card in host.cards)
    cases = [*suite(30), *(make_case(f"w{number}", cards=2) for number in range(10))]
    simulation = Simulation(cases, [replace(host, cards=cards)], World(random.Random(0))).run()
    assert {e.cards for e in runs_of(simulation) if len(e.cards) == 2} == {(1, 2), (3, 4)}


@pytest.mark.parametrize("only_blocks", [False, True])
def test_a_retry_leaves_the_blocks_only_where_the_chips_allow_it(only_blocks):
    host = make_host("h", 3, only_blocks=only_blocks)
    simulation = Simulation(suite(1, cards=2), [host], with_bad_card(0, Fault.HANGS, 0)).run()
    assert ({e.cards for e in runs_of(simulation)} == {(0, 1)}) is only_blocks
    assert simulation.record().counts["PASS"] == (not only_blocks)


def test_single_cases_leave_a_block_whole_for_a_wide_one():
    def behave(order):
        build, run = seconds[order.key.id]
        return Effect({Stage.BUILD: build, Stage.RUN: run}.get(order.stage, 0))

    # When "late" is built, cards 0, 1 and 3 are free.
    seconds = {"a": (0, 1), "b": (0, 1), "long": (0, 9), "late": (2, 9), "wide": (3, 1)}
    cases = [make_case(name, cards=1 + (name == "wide")) for name in seconds]
    starts = {e.case: (e.time, e.cards) for e in runs_of(simulate(cases, 4, behave))}
    assert (starts["late"], starts["wide"]) == ((2, (3,)), (3, (0, 1)))


@pytest.mark.parametrize("fault", [Fault.HANGS, Fault.FAILS, Fault.WRONG])
def test_a_card_that_fails_the_probe_twice_gets_no_case(fault):
    world = with_bad_card(0, fault)
    simulation = Simulation(
        suite(12), [make_host("h", 4, has_probe=True)], world, probe=world.probe
    )
    record = simulation.run().record()
    assert (quarantined(record), attempts(record)) == ([1], 12)
    assert [len(card.checks) for card in record.cards.values()] == [1, 2, 1, 1]


def test_a_card_that_passes_the_probe_is_still_found_by_its_controls():
    world = with_bad_card(0, Fault.FAILS)
    hosts = [make_host("h", 4, has_probe=True)]
    record = Simulation(suite(12), hosts, world, probe=lambda order: Effect(1)).run().record()
    kinds = [check.kind for check in record.cards["h", 1].checks]
    assert (quarantined(record), kinds) == ([1], ["probe"] * 2 + ["control"] * 3)


def test_a_control_that_fails_has_a_short_time_limit_and_leaves_its_case_alone():
    limits = []

    def behave(order):
        if order.purpose is Purpose.CONTROL and order.cards:
            limits.append(order.time_limit)
        return world(order) if order.cards == (1,) else Effect(2 if order.cards else 0)

    world = with_bad_card(0, Fault.HANGS)
    record = simulate(suite(12), 4, behave).record()
    controls = {check.case for check in record.cards["h", 1].checks}
    assert limits == [5 * 2 + 10] * 3 and len(controls) == 3
    assert not any(r.flaky or len(r.attempts) > 1 for r in record.results if r.case.key in controls)


def test_a_busy_card_is_no_evidence_against_anyone():
    record = simulate(suite(8), 2, with_bad_card(0, Fault.BUSY)).record()
    assert (record.counts["PASS"], quarantined(record)) == (8, [])
    assert record.flaky and {result.blame for result in record.flaky} == {None}


def test_a_case_that_skips_itself_everywhere_is_tried_on_three_cards_and_speaks_for_the_next():
    world = World(random.Random(0), broken={"c0": Fault.SKIPS, "late": Fault.SKIPS})
    cases = [*suite(8), make_case("late", after=("c0",))]
    record = simulate(cases, 3, world).record()
    skipped = {r.case.id: len(r.attempts) for r in record.results if r.status is Status.SKIP}
    assert (skipped, quarantined(record)) == ({"c0": 3, "late": 1}, [])


@pytest.mark.parametrize("keys", [{"group": "g"}, {"locks": ("x",)}, {"is_runner": True}], ids=str)
@pytest.mark.parametrize("fault", CARD_FAULTS)
def test_a_bad_card_is_found_among_cases_that_make_awkward_controls(keys, fault):
    for seed in range(5):
        cases = suite(12, has_build_dir=True, **keys)
        simulation = simulate(cases, 3, with_bad_card(seed, fault, card=0))
        record = Audit(simulation).replay().simulation.record()
        assert (record.counts["PASS"], quarantined(record)) == (12, [0]), seed


def test_a_card_does_not_wait_for_a_control_that_verifies_where_none_is_coming():
    def behave(order):
        return Effect(1 if order.cards else 0, rc=int(order.stage is Stage.VERIFY))

    wrong = [make_case(f"wrong{number}", [Stage.RUN, Stage.VERIFY]) for number in range(3)]
    simulation = simulate([*wrong, *suite(20, stages=[Stage.RUN])], 2, behave)
    assert max(e.time for e in runs_of(simulation) if e.purpose is Purpose.FIRST) <= 12


@pytest.mark.parametrize("slots", [2, 4])
def test_a_shared_card_that_hangs_is_found_and_no_case_is_said_to_need_a_card_alone(slots):
    for seed in SEEDS:
        host = make_host("h", 4, npu_slots=slots)
        record = Simulation(suite(60), [host], with_bad_card(seed, Fault.HANGS)).run().record()
        assert record.counts["PASS"] == 60 and quarantined(record) == [1], seed
        assert not any(result.needed_alone for result in record.results), seed


def test_a_control_is_not_repeated_when_another_case_has_just_passed():
    def behave(order):
        """The first control fails at the moment at which the slow cases pass."""
        if order.cards == (3,):
            return Effect(1, rc=1)
        return Effect(2 if order.key.id == "c0" else 3)

    record = simulate(suite(6, stages=[Stage.RUN]), 6, behave).record()
    controls = [check.case for check in record.cards["h", 3].checks]
    assert (quarantined(record), len(controls), len(set(controls))) == ([3], 3, 3)
