"""Decide which commits `bisect` tests next, and when it has its answer. Pure.

Commits are numbered from 0, the good end. A pass is always believed. A failure may be a bad
card's or a flaky case's, so the search is quick only while its results fit one break in the
history. From the first that does not, each trial is an ordinary run, with retries and controls,
and the answer needs more runs.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

RUNS_PER_SIDE = 8
"""A case that fails at random passes that often and then fails that often once in 65,536."""
RUNS_PER_SIDE_IF_CROSS_CHECKED = 3
CROSS_CHECKING_WIDTH, CROSS_CHECKING_COMMITS = 4, 12
"""That many commits, tested side by side, would hardly all fit one break if the case were flaky."""


class Trial(NamedTuple):
    commit: int
    repeat: int = 1
    is_quick: bool = True
    """Without retries or controls. Only a quick trial repeats."""


class TrialResult(NamedTuple):
    """With neither passes nor failures, the commit cannot be judged."""

    trial: Trial
    passes: int = 0
    failures: int = 0
    in_build: bool = False
    """The failure came before the case ran."""
    note: str = ""

    @property
    def is_firm(self) -> bool:
        """One bad card cannot explain its failures: repeats spread over the cards."""
        return self.in_build or not self.trial.is_quick or (self.failures > 1 and not self.passes)


class Answer(NamedTuple):
    candidates: Sequence[int] = ()
    """The commits that may be the first bad one."""
    problem: str = ""
    """Why there is none, about the commit `at`."""
    at: int = 0


GOOD_END_FAILS = Answer(problem="the case already failed on the good end", at=0)


class Search:
    """Call `next_round` and `note` each trial's finding, until it returns an Answer."""

    def __init__(self, commits: int) -> None:
        self._last = commits - 1
        self._findings: dict[int, list[TrialResult]] = defaultdict(list)
        self._is_quick = True
        self.rounds = 0
        """Those that tested a commit for the first time."""

    def note(self, finding: TrialResult) -> None:
        self._findings[finding.trial.commit].append(finding)

    @property
    def span(self) -> tuple[int, int]:
        """The newest commit that passed, and the first failing one after it; else the ends."""
        good = max(filter(self._passes, list(self._findings)), default=0)
        failing = (commit for commit in list(self._findings) if self._failures(commit))
        return good, min((commit for commit in failing if commit > good), default=self._last)

    def next_round(self, width: int) -> list[Trial] | Answer:
        if answer := self._dead_end():
            return answer
        good, bad = self.span
        self._is_quick &= not any(self._failures(commit) for commit in range(good + 1))
        # An end that has not shown what it should goes first.
        ends = [end for end in (0, self._last) if not self._findings[end]]
        if self._failures(0) and not self._passes(0):
            ends.append(0)
        untested = [commit for commit in range(good + 1, bad) if not self._findings[commit]]

        if len(untested) + 2 <= width or not (untested or ends):
            # Either side of the break is among these, so the spare room confirms it.
            trials = self._confirmations([good, *untested, bad], width)
        else:
            commits = [*ends, *_spread(untested, width - len(ends))]
            trials = [Trial(commit, 1, self._is_quick) for commit in commits[:width]]
        if not trials:
            return Answer(range(good + 1, bad + 1))
        self.rounds += any(not self._findings[trial.commit] for trial in trials)
        return trials

    def _dead_end(self) -> Answer | None:
        for commit, findings in sorted(self._findings.items()):
            if self._passes(commit) and any(each.is_firm for each in self._failures(commit)):
                return Answer(problem="the case is flaky: it both passed and failed", at=commit)
            unjudged = [each for each in findings if not (each.passes or each.failures)]
            if unjudged and (commit in (0, self._last) or len(unjudged) < len(findings)):
                return Answer(problem=f"the case cannot be judged ({unjudged[0].note})", at=commit)
        if self._passes(self._last):
            return Answer(problem="the case passed on the bad end", at=self._last)
        if any(each.failures and each.is_firm for each in self._findings[0]):
            return GOOD_END_FAILS
        for commit in self.span:
            if any(map(self._is_unrelated_build_failure, self._findings[commit])):
                return Answer(problem="the case is flaky: its build sometimes failed", at=commit)
        return None

    def _confirmations(self, commits: Sequence[int], width: int) -> list[Trial]:
        """The runs that these commits lack, were each to be a side of the answer."""
        tested = sum(bool(self._passes(c) or self._failures(c)) for c in list(self._findings))
        is_cross_checked = width >= CROSS_CHECKING_WIDTH and tested >= CROSS_CHECKING_COMMITS
        needed = RUNS_PER_SIDE
        if self._is_quick and is_cross_checked:
            needed = RUNS_PER_SIDE_IF_CROSS_CHECKED
        lacking = {c: lacks for c in commits if (lacks := self._runs_lacking(c, needed)) > 0}
        # A quick trial repeats its case at least twice, so that one bad card cannot explain it.
        per_trial = 2 if self._is_quick else 1
        queues = [[commit] * -(-lacks // per_trial) for commit, lacks in lacking.items()]
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*queues))
        chosen = [commit for commit in in_turn if commit is not None][:width]
        if not self._is_quick:
            return [Trial(commit, is_quick=False) for commit in chosen]
        return [Trial(c, max(per_trial, -(-lacking[c] // chosen.count(c)))) for c in chosen]

    def _runs_lacking(self, commit: int, needed: int) -> int:
        failures, passes = self._failures(commit), self._passes(commit)
        if passes or not failures:
            return needed - passes
        lacks = needed - sum(each.failures for each in failures)
        return lacks if any(each.is_firm for each in failures) else max(lacks, 1)

    def _passes(self, commit: int) -> int:
        return sum(finding.passes for finding in self._findings[commit])

    def _failures(self, commit: int) -> list[TrialResult]:
        findings = self._findings[commit]
        return [
            each
            for each in findings
            if each.failures and not self._is_unrelated_build_failure(each)
        ]

    def _is_unrelated_build_failure(self, finding: TrialResult) -> bool:
        """Its build failed, which says nothing of the later stage in which the bad end fails."""
        at_the_end = self._findings[self._last]
        return finding.in_build and any(each.failures and not each.in_build for each in at_the_end)


def _spread(commits: Sequence[int], count: int) -> Iterable[int]:
    """That many of them, which cut the rest into equal parts."""
    count = min(count, len(commits))
    return (commits[(n + 1) * (len(commits) + 1) // (count + 1) - 1] for n in range(count))
