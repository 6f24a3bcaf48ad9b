"""The order that follows from earlier timings."""

import random
import statistics

from presmoke.model.case import Stage, Timing
from presmoke.schedule import order
from tests.schedule.simulator import Effect, Simulation, make_case, make_host
from tests.schedule.workloads import CARDS, JOBS, bound, mixed_timings


def test_known_timings_bring_the_mixed_workload_near_its_bound():
    def makespan(timings):
        def behave(job):
            timing = known[job.key]
            return Effect({Stage.BUILD: timing.build, Stage.RUN: timing.run}.get(job.stage, 0))

        cases = [make_case(name) for name in timings]
        known = {case.key: timings[case.id] for case in cases}
        ordered = order.order_by_timings(cases, known, order.Capacity(CARDS * JOBS, CARDS))
        urgency = order.card_priorities(cases, known)
        hosts = [make_host("h", CARDS, JOBS)]
        return Simulation(ordered, hosts, behave, urgency=urgency).run().makespan

    ratios = [makespan(timings) / bound(timings) for timings in map(mixed_timings, range(5))]
    assert 1 <= statistics.median(ratios) < 1.07


def test_the_head_of_a_long_chain_builds_first():
    cases = [make_case(f"c{number}") for number in range(8)]
    cases += [make_case("head"), make_case("tail", needs=("head",))]
    timings = {case.key: Timing(1, 10 if case.id == "tail" else 1) for case in cases}
    assert order.order_by_timings(cases, timings, order.Capacity(1, 1))[0].id == "head"
    assert order.prerequisites_first(cases)[0].id == "head"


def test_any_timings_give_every_case_one_place():
    for seed in range(100):
        rng = random.Random(seed)
        cases = [make_case(f"c{n}", cards=rng.choice([0, 1, 9])) for n in range(rng.randint(1, 20))]
        measured = rng.sample(cases, rng.randint(1, len(cases)))
        known = {c.key: Timing(rng.choice([0, 1, 99]), rng.choice([0, 2])) for c in measured}
        capacity = order.Capacity(rng.randint(1, 8), rng.randint(1, 4))
        ordered = order.order_by_timings(cases, order.fill_in(cases, known), capacity)
        assert sorted(case.id for case in ordered) == sorted(case.id for case in cases)


def test_suspects_go_first_with_their_prerequisites_unless_that_costs_too_much():
    cases = [make_case("long"), make_case("setup"), make_case("quick", needs=("setup",))]
    cases.append(make_case("slow_build"))
    seconds = Timing(1, 100), Timing(0.5, 0), Timing(0.5, 0), Timing(20, 0)
    timings = {case.key: timing for case, timing in zip(cases, seconds, strict=True)}
    long, setup, quick, slow_build = timings
    first = order.affordable([quick, slow_build], cases, timings, order.Capacity(1, 1))
    assert first == {setup, quick}
    urgency = order.card_priorities(cases, timings, first)
    assert urgency[quick] > urgency[long] > urgency[slow_build]
