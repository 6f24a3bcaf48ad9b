"""How often the rules of blame go wrong, in the simulator.

    python -m benchmarks.blame [--runs N]

Exits with 1 if a good card is quarantined, or a flaky case forgiven, in 1% of a row's runs.
"""

import argparse
import multiprocessing
import random
import sys
from functools import partial
from typing import NamedTuple

from presmoke.model.card import CardRef
from presmoke.model.outcome import NONZERO_RC, Status
from tests.schedule.simulator import Simulation, make_case, make_host
from tests.schedule.world import Fault, World

CASES = 100
BROKEN_SHARE = 0.05
FLAKY_SHARE = 0.10
FLAKY_CHANCE = 0.3
CASE_FAULTS = (Fault.HANGS, Fault.FAILS, Fault.WRONG)
MAX_RATE = 0.01


class Setting(NamedTuple):
    cards: int
    pair_share: float
    """Of the cases, how many take two cards."""
    fault: Fault | None
    """What is wrong with one card."""


class Errors(NamedTuple):
    good_card_quarantined: bool
    flaky_case_forgiven: bool
    bad_card_missed: bool
    sound_case_failed: bool


def trial(setting: Setting, seed: int) -> Errors:
    rng = random.Random(seed)
    pairs = [rng.random() < setting.pair_share for _ in range(CASES)]
    cases = [make_case(f"c{number}", cards=1 + pair) for number, pair in enumerate(pairs)]
    bad = CardRef("host", rng.randrange(setting.cards))
    world = World(rng, bad_cards={bad: setting.fault} if setting.fault else {})
    for case in cases:
        luck = rng.random()
        if luck < BROKEN_SHARE:
            world.broken[case.id] = rng.choice(CASE_FAULTS)
        elif luck < BROKEN_SHARE + FLAKY_SHARE:
            world.flaky[case.id] = rng.choice(CASE_FAULTS), FLAKY_CHANCE
    record = Simulation(cases, [make_host("host", setting.cards)], world).run().record()

    bad_ids = {card.id for card in world.bad_cards}
    quarantined = {c.card.id for c in record.cards.values() if c.state == "quarantined"}
    forgiven = [attempt for result in record.flaky for attempt in result.attempts]
    unsound = world.broken.keys() | world.flaky.keys()
    return Errors(
        good_card_quarantined=bool(quarantined - bad_ids),
        # A retry after a timeout forgives on purpose, so only ordinary failures count.
        flaky_case_forgiven=any(
            attempt.reason == NONZERO_RC and bad_ids.isdisjoint(attempt.cards)
            for attempt in forgiven
        ),
        bad_card_missed=bool(bad_ids - quarantined),
        sound_case_failed=any(
            result.status is not Status.PASS and result.case.id not in unsound
            for result in record.results
        ),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the error rates of blame.")
    parser.add_argument("--runs", type=int, default=400, help="per row (default: 400)")
    runs = parser.parse_args().runs
    names = "".join(f"{name.replace('_', ' '):>23}" for name in Errors._fields)
    print(f"{'cards':<6}{'pairs':<7}{'bad card':<23}{names}")
    worst = 0.0
    for cards, pair_share in ((2, 0), (4, 0), (8, 0), (4, 0.3), (8, 0.3), (4, 1), (8, 1)):
        for fault in (None, *CASE_FAULTS):
            with multiprocessing.Pool() as pool:
                trials = pool.map(partial(trial, Setting(cards, pair_share, fault)), range(runs))
            rates = [sum(column) / runs for column in zip(*trials, strict=True)]
            worst = max(worst, *rates[:2])
            cells = "".join(f"{rate:>23.1%}" for rate in rates)
            kind = fault.value if fault else "none"
            print(f"{cards:<6}{pair_share:<7.0%}{kind:<23}{cells}", flush=True)
    return 0 if worst < MAX_RATE else 1


if __name__ == "__main__":
    sys.exit(main())
