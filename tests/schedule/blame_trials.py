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
]


class Errors(NamedTuple):
    sound_case_blamed: bool
    sound_case_not_passed: bool
    good_card_quarantined: bool
    flaky_failure_forgiven: bool
    bad_card_missed: bool


def make_cases(suite, rng):
    cases = []
    for number in range(suite.cases):
        has_prerequisite = number and rng.random() < suite.links
        case = make_case(
            f"c{number}",
            kin=str(number * suite.samples // suite.cases),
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
    cases, world = make_cases(suite, rng), World(rng)
    for case in cases:
        luck = rng.random()
        if luck < suite.broken:
            world.broken[case.id] = rng.choice(CASE_FAULTS)
        elif luck < suite.broken + suite.flaky:
            world.flaky[case.id] = rng.choice(CASE_FAULTS), FLAKY_CHANCE
    simulation = Simulation(cases, [make_host("host", suite.cards)], world)
    if fault:
        bad = {CardRef("host", rng.randrange(suite.cards)): fault}
        since = rng.choice([0, rng.random() * (1 + 0.5 * suite.cases / suite.cards)])
        simulation.at(since, partial(world.bad_cards.update, bad))
    return simulation.run()


def trial(suite, fault, seed):
    """The errors, and the attempts and controls for each case."""
    simulation = simulate(suite, fault, seed)
    world, record = simulation.behave, simulation.record()
    bad = {card.id for card in world.bad_cards}
    quarantined = {c.card.id for c in record.cards.values() if c.state == "quarantined"}
    sound = [r for r in record.results if r.case.id not in {*world.broken, *world.flaky}]
    forgiven = [attempt for result in record.flaky for attempt in result.attempts]
    errors = Errors(
        sound_case_blamed=any(result.blame == "case" for result in sound),
        sound_case_not_passed=any(
            result.status is not Status.PASS and result.kind is not Reason.PREREQUISITE_FAILED
            for result in sound
        ),
        good_card_quarantined=bool(quarantined - bad),
        # A retry after a timeout forgives on purpose, so only ordinary failures count.
        flaky_failure_forgiven=any(
            attempt.kind is Reason.NONZERO_RC and bad.isdisjoint(attempt.cards)
            for attempt in forgiven
        ),
        bad_card_missed=bool(world.has_struck - quarantined),
    )
    runs = sum(getattr(event, "stage", None) is Stage.RUN for event in simulation.events) / 2
    return errors, runs / suite.cases
