"""One simulated run of a suite with broken and flaky cases, and what the rules got wrong in it."""

import random
from functools import partial
from typing import NamedTuple

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.outcome import Reason, Status
from tests.schedule.simulator import Simulation, make_case, make_host
from tests.schedule.world import Fault, World

FLAKY_CHANCE = 0.3
CASE_FAULTS = (Fault.HANGS, Fault.FAILS, Fault.WRONG)
CARD_FAULTS = (*CASE_FAULTS, Fault.SKIPS)
SOME_KERNELS = "fails some kernels"
"""In place of a card's fault: it fails a tenth of the sound cases, every time."""


class Suite(NamedTuple):
    cases: int
    cards: int
    samples: int
    pairs: float = 0
    """The share of cases that take two cards."""
    links: float = 0
    """The share that has a prerequisite, and the share that has one of two locks."""
    broken: float = 0.05
    flaky: float = 0.10
    racy: int = 0
    """So many of the first cases are one matrix, whose values each fail half the time."""
    slots: int = 1
    """With several, a tenth of the cases fill the memory or hang their neighbours."""


SUITES = [
    Suite(1, 4, 1),
    Suite(4, 2, 4),
    Suite(8, 8, 8),
    Suite(20, 4, 20),
    Suite(20, 4, 20, links=0.3),
    Suite(40, 4, 1),
    Suite(40, 4, 5),
    Suite(16, 4, 16, pairs=1),
    Suite(60, 8, 60, pairs=0.3),
    Suite(60, 8, 60, pairs=0.3, links=0.3),
    Suite(100, 8, 100),
    Suite(36, 2, 36, racy=24),
    Suite(36, 4, 36, racy=24),
    Suite(40, 1, 40, slots=4),
    Suite(60, 2, 60, slots=4),
    Suite(60, 4, 20, pairs=0.1, links=0.1, slots=2),
]


class Errors(NamedTuple):
    sound_case_blamed: bool
    sound_case_not_passed: bool
    good_card_quarantined: bool
    flaky_failure_forgiven: bool
    bad_card_missed: bool
    bad_kernel_missed: bool
    """A card failed a kernel that others pass, and did not get the blame."""


def make_cases(suite, rng):
    cases = []
    for number in range(suite.cases):
        has_prerequisite = number and rng.random() < suite.links
        case = make_case(
            f"c{number}",
            sample="racy" if number < suite.racy else str(number * suite.samples // suite.cases),
            cards=1 + (rng.random() < suite.pairs),
            needs=(f"c{rng.randrange(number)}",) if has_prerequisite else (),
            locks=(rng.choice("xy"),) if rng.random() < suite.links else (),
            has_build_dir=True,
        )
        cases.append(case)
    return cases


def simulate(suite, fault, seed):
    """One card has `fault`, from the start or from a random moment."""
    rng = random.Random(seed)
    cases, world = make_cases(suite, rng), World(rng, symptoms=3)
    for case in cases:
        luck = rng.random()
        if case.sample == "racy":
            world.flaky[case.id] = rng.choice([Fault.FAILS, Fault.WRONG]), 0.5
        elif luck < suite.broken:
            world.broken[case.id] = rng.choice(CASE_FAULTS)
        elif luck < suite.broken + suite.flaky:
            world.flaky[case.id] = rng.choice(CASE_FAULTS), FLAKY_CHANCE
        elif suite.slots > 1 and luck > 0.9:
            world.to_neighbours[case.id] = rng.choice([Fault.NO_MEMORY, Fault.HANGS])
    simulation = Simulation(cases, [make_host("host", suite.cards, npu_slots=suite.slots)], world)
    world.neighbours_of = simulation.neighbours_of
    if fault == SOME_KERNELS:
        card = CardRef("host", rng.randrange(suite.cards))
        sound = [case.id for case in cases if case.id not in {*world.broken, *world.flaky}]
        for case_id in rng.sample(sound, -(-len(sound) // 10)):
            world.bad_kernels[card, case_id] = rng.choice([Fault.FAILS, Fault.WRONG])
    elif fault:
        bad = {CardRef("host", rng.randrange(suite.cards)): fault}
        since = rng.choice([0, rng.random() * (1 + 0.5 * suite.cases / suite.cards)])
        simulation.at(since, partial(world.bad_cards.update, bad))
    return simulation.run()


def trial(suite, fault, seed):
    """The errors, and the attempts and controls for each case."""
    simulation = simulate(suite, fault, seed)
    world, record = simulation.behave, simulation.record()
    bad = {card.id for card in world.bad_cards} | {card.id for card, _ in world.bad_kernels}
    victims = {case_id for _, case_id in world.bad_kernels}
    quarantined = {c.card.id for c in record.cards.values() if c.state == "quarantined"}
    sound = [r for r in record.results if r.case.id not in {*world.broken, *world.flaky}]
    forgiven = [attempt for result in record.flaky for attempt in result.attempts]
    errors = Errors(
        sound_case_blamed=any(result.blame == "case" for result in sound),
        sound_case_not_passed=any(
            result.status is not Status.PASS and result.kind is not Reason.PREREQUISITE_FAILED
            for result in sound
            if result.case.id not in victims
        ),
        good_card_quarantined=bool(quarantined - bad),
        # A retry after a timeout forgives on purpose, so only ordinary failures count.
        flaky_failure_forgiven=any(
            attempt.kind is Reason.NONZERO_RC and bad.isdisjoint(attempt.cards)
            for attempt in forgiven
        ),
        bad_card_missed=bool(world.has_struck - quarantined),
        bad_kernel_missed=any(
            result.blame != "card" and any(attempt.went_wrong for attempt in result.attempts)
            for result in sound
            if result.case.id in victims
        ),
    )
    runs = sum(getattr(event, "stage", None) is Stage.RUN for event in simulation.events) / 2
    return errors, runs / suite.cases
