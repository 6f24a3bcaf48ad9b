"""The decisions of the gate on kernel speed."""

import pytest

from presmoke.model.card import CardRef
from presmoke.model.profile import Kernel, KernelTimings
from presmoke.profiling.jobs import analyse
from presmoke.profiling.slowdowns import (
    broken_limits,
    compare_kernels,
    confirmed,
    slow_cards,
    steps,
)
from tests.support.samples import SAMPLES, needs_samples


def kernel(us, count=1, name="add", shapes="8", **fields):
    return Kernel(name, shapes, count, us * count, us, **fields)


def timings(*kernels, **fields):
    return KernelTimings(kernels, **fields)


def slower(before, after):
    return [change.after.name for change in compare_kernels(before, after).slower]


@pytest.mark.parametrize(
    ("us", "count", "noise", "slowdown"),
    [
        (3, 1, 2.5, 3),
        (11, 1, 1.37, 1.6),
        (110, 1, 1.13, 1.16),
        (11, 100, 1.03, 1.07),
        (2, 700, 1.05, 1.2),
    ],
)
def test_the_margin_narrows_with_time_and_launches(us, count, noise, slowdown):
    before = timings(kernel(us, count))
    assert slower(before, timings(kernel(us * noise, count))) == []
    assert slower(before, timings(kernel(us * slowdown, count))) == ["add"]


def test_the_run_with_less_evidence_sets_the_margin():
    assert slower(timings(kernel(50, 1)), timings(kernel(60, 500))) == []
    assert slower(timings(kernel(50, 100, error_us=4)), timings(kernel(55, 100))) == []


@needs_samples
def test_two_real_runs_of_one_job_are_green_both_ways(tmp_path):
    text, database, level0 = (
        KernelTimings(analyse(SAMPLES / "kernels" / name, tmp_path, "all")[0].kernels)
        for name in ("text_pytorch_l1", "db_pytorch_l1", "level0_hcom")
    )
    for comparison in (compare_kernels(text, database), compare_kernels(database, text)):
        assert (len(comparison.changes), comparison.slower, comparison.vanished) == (156, (), ())
    assert compare_kernels(text, level0).state == "incomparable"


@pytest.mark.parametrize(
    ("current", "state", "note"),
    [
        (timings(kernel(99), arch="dav-3510"), "incomparable", "chip (dav-3510; the baseline has"),
        (timings(kernel(99), card_name="910B1"), "incomparable", "another chip"),
        (timings(kernel(99, chip="Ascend950")), "incomparable", "another chip"),
        (timings(kernel(99, method="msprof op")), "incomparable", "another way of profiling"),
        (timings(has_profile=True), "missing", "has kernel timings"),
        (timings(), "missing", "has a profile"),
    ],
)
def test_what_cannot_be_compared_says_why(current, state, note):
    about = {"arch": "dav-2201", "card_name": "910B3", "has_profile": True}
    comparison = compare_kernels(timings(kernel(9, chip="Ascend910B"), **about), current)
    assert (comparison.state, comparison.slower) == (state, ()) and note in comparison.note


def test_kernels_match_by_name_and_shapes_whatever_their_device():
    before = timings(kernel(20, device=0), kernel(200, shapes="64", device=0))
    comparison = compare_kernels(before, timings(kernel(60, device=5), kernel(900, name="new")))
    assert [str(change) for change in comparison.slower] == ["add [8] 20 -> 60 us (3.00x)"]
    assert [each.label for each in comparison.vanished] == ["add [64]"]


def test_one_slow_kernel_on_one_device_counts_but_a_slow_device_does_not():
    def run(*factors):
        usual = [kernel(200, name=name, device=0) for name in "abc"]
        other = [kernel(200 * f, name=n, device=1) for n, f in zip("abc", factors, strict=True)]
        return timings(*usual, *other)

    assert slower(run(1, 1, 1), run(1, 9, 1)) == ["b"]
    assert slower(run(1, 1, 1), run(1.5, 1.5, 1.5)) == []
    assert broken_limits({"*": 250}, run(1.5, 1.5, 1.5).kernels) == []


def test_only_a_second_timing_within_the_margin_clears_a_kernel():
    def against_baseline(*times):
        baseline = timings(kernel(20, name="a"), kernel(20, name="b"))
        kernels = (kernel(us, name=name) for us, name in zip(times, "ab", strict=False))
        return compare_kernels(baseline, timings(*kernels))

    first = against_baseline(50, 20)
    assert confirmed(first, against_baseline(21, 50)) == ()
    assert [change.ratio for change in confirmed(first, against_baseline(60, 50))] == [3]
    assert confirmed(first, against_baseline()) == first.slower != ()


def test_a_card_is_slow_when_most_cases_were_faster_elsewhere():
    def on(card, us):
        return [CardRef("host", card)], timings(kernel(us))

    runs = [[on(1, 300), on(0, 200)], [on(1, 60), on(2, 30)], [on(2, 300), on(0, 200)]]
    (found,) = slow_cards([*runs, [on(0, 400), on(0, 200)]])
    assert found.card.id == 1 and "1.75 times" in found.evidence and "2 of 2" in found.evidence


def test_limits_hold_for_every_match_and_must_match():
    kernels = [kernel(20, name="add_1"), kernel(21, name="add_2"), kernel(5, name="f[0]")]
    assert broken_limits({"add_1": 20, "f[0]": 5, "*": 21}, kernels) == []
    exceeded, unmatched = broken_limits({"add_*": 20, "mul*": 9}, kernels)
    assert exceeded.startswith("add_2 [8] takes 21 us") and "matches no kernel" in unmatched


def test_a_step_stays_and_a_spike_does_not():
    series = [kernel(us) for us in (200, 202, 400, 199, 201, 300, 303, 299, 150)]
    assert {index: round(c.ratio, 1) for index, c in steps(series).items()} == {5: 1.5, 8: 0.5}
