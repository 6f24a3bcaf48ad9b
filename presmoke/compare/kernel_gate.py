"""Fail the cases whose kernels are too slow: `--fail-on-slower` and `max_kernel_us`."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from presmoke.blame.result import Opinion
from presmoke.model.card import CardRef
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import KernelsReferenced, RunStopped, Warned
from presmoke.model.outcome import Status
from presmoke.model.profile import KernelTimings
from presmoke.profiling import slowdowns
from presmoke.record.history import History
from presmoke.record.kernel_references import kernel_references
from presmoke.record.kernel_timings import timings_of
from presmoke.record.recorder import Recorder
from presmoke.record.run import CaseResult
from presmoke.report import summaries
from presmoke.util.text import listed

_NO_BASELINE = "the baseline has no profile of this case. Make a new baseline, with profiles"


class _Objections(NamedTuple):
    """What speaks against one passing attempt."""

    comparison: slowdowns.KernelComparison
    limits: dict[str, str]
    """What is wrong, by the glob of `max_kernel_us`."""
    has_timings: bool

    def __bool__(self) -> bool:
        return bool(self.limits or self.comparison.slower or self.comparison.note)


class KernelGate:
    """The scheduler's PassReviewer. An objection counts only if a second run does not clear it."""

    def __init__(
        self,
        recorder: Recorder,
        cases: Sequence[Case],
        baselines: Mapping[CaseKey, KernelTimings],
        unprofiled: Container[CaseKey],
        fail_on_slower: bool,
    ) -> None:
        """`unprofiled` are the cases that the baseline has, but without a profile."""
        self._unprofiled = unprofiled if fail_on_slower else ()
        self._recorder, self._builder = recorder, recorder.builder
        self._cases = {case.key: case for case in cases}
        self._baselines = baselines
        self._fail_on_slower = fail_on_slower
        self._unconfirmed: dict[CaseKey, _Objections] = {}

    def wants(self, case: Case) -> bool:
        has_limits = bool(case.max_kernel_us) and case.mode == "npu"
        is_compared = self._fail_on_slower and case.key in self._baselines
        return Stage.RUN in case.commands and (
            has_limits or is_compared or case.key in self._unprofiled
        )

    def review(self, key: CaseKey, attempt: int) -> Opinion | str:
        first, now = self._unconfirmed.pop(key, None), self._objections(key, attempt)
        if key in self._unprofiled and now.has_timings:
            return _NO_BASELINE
        # A first run without timings has neither shown nor cleared what the second one shows.
        if first is None or (now.has_timings and not first.has_timings):
            if not now:
                return Opinion.ACCEPT
            self._unconfirmed[key] = now
            return Opinion.RUN_AGAIN
        if changes := slowdowns.confirmed(first.comparison, now.comparison):
            return slowdowns.describe_slowdowns(changes)
        if first.comparison.note and now.comparison.note:
            return now.comparison.note
        broken = [now.limits[glob] for glob in first.limits if glob in now.limits]
        return "; ".join(broken) or Opinion.ACCEPT

    def conclude(self, history: History) -> None:
        """Record what the reports show of kernels, and warn of what fails no case."""
        record = self._builder.record
        for key, reference in kernel_references(record, history, self._baselines).items():
            self._recorder.note(KernelsReferenced(case=key.id, mode=key.mode, reference=reference))
        passed = [result for result in record.results if result.status is Status.PASS]
        has_profiles = any(r.deciding.has_profile for r in record.results if r.deciding)
        if self._fail_on_slower and passed and not (self._baselines or has_profiles):
            reason = "--fail-on-slower compares nothing: neither run has profiles. Add --profile"
            self._recorder.note(RunStopped(reason=reason))
        for message in (*self._not_compared(), *self._slow_cards()):
            self._recorder.note(Warned(message=message))

    def _not_compared(self) -> Iterator[str]:
        record = self._builder.record
        by_note: dict[str, list[CaseResult]] = defaultdict(list)
        for key, result in self._builder.results.items():
            if key in self._baselines and result.status is Status.PASS:
                timings = timings_of(record, result.deciding)
                comparison = slowdowns.compare_kernels(self._baselines[key], timings)
                if comparison.note:
                    by_note[comparison.note].append(result)
                elif gone := [kernel.label for kernel in comparison.vanished]:
                    by_note[f"gone since the baseline: {listed(gone)}"].append(result)
        yield from (f"{summaries.names(results)}: {note}" for note, results in by_note.items())

    def _slow_cards(self) -> Iterator[str]:
        record = self._builder.record
        analysed = (
            [a for a in r.attempts if a.analysis and a.status is Status.PASS]
            for r in record.results
        )
        runs = (
            [([CardRef(a.host, card) for card in a.cards], timings_of(record, a)) for a in attempts]
            for attempts in analysed
            if len(attempts) > 1
        )
        for card, _, evidence in slowdowns.slow_cards(runs):
            yield f"{summaries.place(record, card.host, [card.id])} is slow: {evidence}"

    def _objections(self, key: CaseKey, number: int) -> _Objections:
        attempt = next(a for a in self._builder.results[key].attempts if a.number == number)
        timings, case = timings_of(self._builder.record, attempt), self._cases[key]
        baseline = self._baselines.get(key) if self._fail_on_slower else None
        limits = {
            glob: problem
            for glob, limit_us in (case.max_kernel_us if case.mode == "npu" else {}).items()
            for problem in slowdowns.broken_limits({glob: limit_us}, timings.kernels)
        }
        comparison = slowdowns.compare_kernels(baseline or KernelTimings(), timings)
        return _Objections(comparison, limits, bool(timings.kernels))
