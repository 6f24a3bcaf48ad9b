"""The search of `bisect`, on made-up histories."""

import random

import pytest

from presmoke.compare.bisect_search import Answer, Search, TrialResult


def search(commits, width, find):
    """`find` gives the finding of a trial. Returns the answer, and the rounds of all kinds."""
    state = Search(commits + 1)
    for rounds in range(200):
        trials = state.next_round(width)
        if isinstance(trials, Answer):
            return trials, state.rounds, rounds
        assert 0 < len(trials) <= width
        for trial in trials:
            state.note(find(trial))
    raise AssertionError("the search does not end")


def failing(trial, fails):
    """`fails` is asked once for each attempt."""
    failures = sum(fails() for _ in range(trial.repeat))
    return TrialResult(trial, trial.repeat - failures, failures)


def broken_from(first_bad):
    return lambda trial: failing(trial, lambda: trial.commit >= first_bad)


def test_200_commits_on_8_cards_take_3_rounds_with_the_confirmation():
    for first_bad in range(1, 201):
        answer, rounds, with_confirmation = search(200, 8, broken_from(first_bad))
        assert list(answer.candidates) == [first_bad]
        assert rounds <= with_confirmation <= 3


@pytest.mark.parametrize("width", [1, 2, 3, 16])
def test_any_width_finds_any_break(width):
    for commits in range(1, 13):
        for first_bad in range(1, commits + 1):
            assert list(search(commits, width, broken_from(first_bad))[0].candidates) == [first_bad]


@pytest.mark.parametrize("width", [1, 2, 8])
def test_a_flaky_case_gets_no_answer_or_the_commit_that_made_it_so(width):
    rng = random.Random(width)
    for _ in range(100):
        commits, share = rng.choice([2, 10, 200]), rng.choice([0.2, 0.5, 0.8])
        since = rng.choice([0, rng.randint(1, commits)])

        def find(trial, since=since, share=share):
            return failing(trial, lambda: trial.commit >= since and rng.random() < share)

        assert list(search(commits, width, find)[0].candidates) in ([], [since])


@pytest.mark.parametrize("width", [2, 8])
def test_a_bad_card_misleads_only_quick_trials(width):
    rng = random.Random(width)
    for first_bad in range(1, 201, 7):

        def find(trial, first_bad=first_bad):
            cards = iter(rng.sample(range(width), width) * 8)
            return failing(
                trial, lambda: trial.commit >= first_bad or (trial.is_quick and next(cards) == 0)
            )

        assert list(search(200, width, find)[0].candidates) == [first_bad]


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("unjudged", [{}, {"failures": 1, "in_build": True}])
def test_commits_that_cannot_be_judged_are_stepped_over(width, unjudged):
    def history(first_bad):
        sound = broken_from(first_bad)
        return lambda t: TrialResult(t, **unjudged) if t.commit in range(10, 14) else sound(t)

    assert list(search(30, width, history(20))[0].candidates) == [20]
    assert list(search(30, width, history(12))[0].candidates) == [10, 11, 12, 13, 14]


@pytest.mark.parametrize("width", [1, 8])
def test_a_broken_build_is_the_failure_if_the_bad_end_has_it(width):
    def find(trial):
        return (
            TrialResult(trial, 0, 1, True)
            if trial.commit >= 7
            else TrialResult(trial, trial.repeat)
        )

    assert list(search(30, width, find)[0].candidates) == [7]


@pytest.mark.parametrize("width", [1, 8])
def test_ends_that_are_not_what_the_user_said_give_no_answer(width):
    assert "good end" in search(30, width, broken_from(0))[0].problem
    assert "bad end" in search(30, width, broken_from(31))[0].problem
    assert "absent" in search(30, width, lambda trial: TrialResult(trial, note="absent"))[0].problem
