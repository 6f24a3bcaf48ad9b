"""Random suites, hosts and faults, each made from a seed."""

import random
from functools import partial

from presmoke.blame.result import Opinion
from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.events import CardExcluded, HostLost, RunStopped
from presmoke.schedule.scheduler import Policy
from tests.schedule.simulator import Simulation, make_case, make_host
from tests.schedule.world import Fault, World

CARD_FAULTS = [Fault.HANGS, Fault.FAILS, Fault.WRONG, Fault.SKIPS, Fault.WEDGES, Fault.BUSY]
CASE_FAULTS = [Fault.HANGS, Fault.FAILS, Fault.WRONG, Fault.SKIPS, Fault.NO_BUILD]


class Reviewer:
    """Finds some passes slow."""

    def __init__(self, rng):
        self._rng = rng

    def wants(self, case):
        return int(case.id[1:]) % 2

    def review(self, key, attempt):
        return self._rng.choice([Opinion.ACCEPT, Opinion.ACCEPT, Opinion.RUN_AGAIN, "twice"])


def random_cases(rng, marked=0.0):
    """`marked` is the share of the cases that are `flaky` or `xfail`."""
    setups = rng.choice([[()], [()], [(), ("c100",), ("c100", "c101"), ("c102",)]])
    density = rng.choice([0, 0.1, 0.4])

    def sometimes(value, otherwise):
        return value if rng.random() < density else otherwise

    cases = []
    for number in range(rng.randint(1, 30)):
        earlier = [case.id for case in cases]
        stages = [stage for stage in Stage if stage is Stage.RUN or rng.random() < 0.7]
        can_lease = [stage for stage in stages if stage not in (Stage.CLEAN, Stage.CLEANUP)]
        leased = rng.sample(can_lease, rng.randint(1, len(can_lease)))
        group = sometimes(rng.choice("gh"), None)
        case = make_case(
            f"c{number}",
            stages,
            sample=sometimes("sample", f"c{number}"),
            cards=sometimes(rng.choice([0, 2, 2, 3]), 1),
            card_stages=sometimes(tuple(s for s in stages if s in leased), (Stage.RUN,)),
            needs=sometimes(tuple(rng.sample(earlier, min(number, rng.randint(1, 2)))), ()),
            after=sometimes(tuple(rng.sample(earlier, min(number, rng.randint(1, 2)))), ()),
            locks=sometimes(tuple(rng.sample("xyz", rng.randint(1, 2))), ()),
            group=group,
            group_lock="opp" if group == "g" else None,
            is_runner=sometimes(True, False),
            rebuild_on_retry=sometimes(True, False),
            requires=("cc",) if rng.random() < density / 4 else (),
            skip_reason="skipped" if rng.random() < density / 8 else None,
            exclusive=sometimes(True, False),
            directory=sometimes("/shared", ""),
            setups=rng.choice(setups),
            **(rng.choice([{"flaky": "x"}, {"xfail": "x"}]) if rng.random() < marked else {}),
        )
        cases.append(case)
    for name in sorted({name for case in cases for name in case.setups}):
        stages = [stage for stage in Stage if stage is Stage.RUN or rng.random() < 0.5]
        needed = ("c100",) if name == "c101" else ()
        keys = {"is_setup": True, "setups": needed, "cards": sometimes(1, 0)}
        cases.append(make_case(name, stages, **keys))
    rng.shuffle(cases)
    return cases


def random_hosts(rng):
    hosts = []
    for number in range(rng.choice([1, 1, 2, 3])):
        cards = rng.choice([1, 2, 2, 3, 4, 8])
        named = tuple(rng.sample(range(cards), rng.randint(1, cards)))
        host = make_host(
            f"h{number}",
            cards,
            jobs=rng.choice([1, 4]),
            npu_slots=rng.choice([1, 1, 1, 2]),
            retry_cards=named if rng.random() < 0.2 else None,
            missing_programs=("cc",) if rng.random() < 0.2 else (),
            has_probe=rng.random() < 0.2,
            only_blocks=rng.random() < 0.2,
            written=("/shared",) if rng.random() < 0.5 else (),
        )
        hosts.append(host)
    return hosts


def random_simulation(seed, mishaps=True):
    rng = random.Random(seed)
    cases, hosts = random_cases(rng, rng.choice([0, 0.2])), random_hosts(rng)
    cards = [CardRef(host.name, card.id) for host in hosts for card in host.cards]
    bad = rng.sample(cards, min(len(cards), rng.choice([0, 1, 1, 2])))
    share = rng.choice([0, 0.1, 0.5])
    world = World(
        rng,
        bad_cards={card: rng.choice(CARD_FAULTS) for card in bad},
        broken={case.id: rng.choice(CASE_FAULTS) for case in cases if rng.random() < share},
        flaky={case.id: (rng.choice(CASE_FAULTS), 0.5) for case in cases if rng.random() < share},
    )
    policy = Policy(
        retries=rng.choice([0, 1, 2, 2, 2]),
        repeat=rng.choice([1] * 9 + [3]),
        max_failures=rng.choice([None] * 9 + [2]),
    )
    simulation = Simulation(cases, hosts, world, policy, latency=rng.choice([0, 0, 0.05]))
    simulation.reviewer = Reviewer(rng) if seed % 4 == 0 else None
    simulation.probe = world.probe
    world.neighbours_of = simulation.neighbours_of
    for case in rng.sample(cases, len(cases) // 5):
        world.to_neighbours[case.id] = rng.choice([Fault.NO_MEMORY, Fault.HANGS, Fault.WRONG])
    simulation.lag = [0, 0.02, 0.5][seed % 3]
    for _ in range(rng.choice([0, 0, 1, 3]) if mishaps else 0):
        host, card = rng.choice(cards)
        tell = simulation.tell
        happen = rng.choice(
            [
                partial(simulation.lend, host, card, rng.uniform(0, 10)),
                partial(tell, CardExcluded(host=host, card=card, reason="disabled"), host),
                partial(tell, HostLost(host=host), host),
                partial(tell, HostLost(host=host), host),
                partial(tell, RunStopped(reason="interrupted", signal=2)),
            ]
        )
        simulation.at(rng.uniform(0, 12), happen)
    return simulation
