"""Find the first commit at which a case fails, by running it at several commits at once."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from presmoke.accel.backends import backend_of
from presmoke.causes.diagnosis import failing_attempt
from presmoke.causes.groups import headline_of
from presmoke.compare.bisect_search import GOOD_END_FAILS, Answer, Search, Trial, TrialResult
from presmoke.compare.installs import installers_of
from presmoke.compare.isolation import ADVICE, Isolation
from presmoke.compare.revisions import Commit
from presmoke.compare.runner import CommitRunner
from presmoke.host.cpus import choose_slots, usable_cpus
from presmoke.model.card import Card
from presmoke.model.case import Case, Stage
from presmoke.model.outcome import Reason, Status
from presmoke.record.run import CaseResult, RunRecord
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import count


class Bisection:
    def __init__(
        self,
        settings: Settings,
        cases: Sequence[Case],
        commits: Sequence[Commit],
        cards: Sequence[Card],
        runner: CommitRunner,
        say: Callable[[str], None],
    ) -> None:
        """A commit is bad if one of `cases` fails. `commits` begins with the good end."""
        self._settings = settings
        self._cases = cases
        self._commits = commits
        self._cards = list(cards)
        self._runner = runner
        self._say = say
        self._numbers = itertools.count(1)
        self.search = Search(len(commits))
        self.answer: Answer | None = None

    async def run(self, out: Path) -> None:
        """Sets `answer`, unless a signal comes first. `out` gets a run directory per trial."""
        async with self._runner.opened(out, self._say):
            with self._runner.watching_checkout() as opened:
                answer = await self._find(out)
            if answer:
                answer = await self._checked(answer, out, was_checkout_read=bool(opened))
            self.answer = None if self._runner.signals else answer

    async def _find(self, out: Path) -> Answer | None:
        while not self._runner.signals:
            rounds, trials = self.search.rounds, self.search.next_round(self._width())
            if isinstance(trials, Answer):
                return trials
            good, bad = self.search.span
            title = f"round {rounds + 1}" if self.search.rounds > rounds else "confirming"
            self._say(f"{title}: {count(bad - good, 'commit')} left, {count(len(trials), 'run')}")
            for finding in asyncio.as_completed([self._try(trial, out) for trial in trials]):
                self._note(await finding)
        return None

    def _width(self) -> int:
        if installers_of(self._settings):
            return 1
        slots = choose_slots(self._settings, len(self._cards), usable_cpus())
        if cards := max(case.cards for case in self._cases):
            return max(1, min(slots.builds, len(self._cards) * slots.npu_slots // cards))
        return min(slots.builds, slots.cpu_run_slots)

    async def _checked(self, answer: Answer, out: Path, was_checkout_read: bool) -> Answer:
        """Run the last good commit once more, alone, to see whether its own code is what runs.

        If the good end failed, that run may tell why. Where the search neither installed anything
        nor read this checkout, a dry run is enough: only the installed copies are left to look at.
        """
        if not answer.candidates and answer != GOOD_END_FAILS:
            return answer
        at = answer.candidates[0] - 1 if answer.candidates else 0
        isolation = self._runner.isolation(self._commits[at], self._cases)
        is_dry = not (answer.problem or was_checkout_read or self._runner.has_installed)
        try:
            record = await self._run(Trial(at, 1, True), out, isolation, is_dry)
        except PresmokeError as error:
            return Answer(problem=answer.problem or f"the case cannot be judged ({error})", at=at)
        doubt = isolation.breach
        if answer.problem and (unread := isolation.unproven(record)):
            doubt = doubt or f"it never read its own {min(unread.values())}"
        if doubt is None:
            return answer
        problem = f"that commit's own code may not have run: {doubt}. {ADVICE}"
        return Answer(problem="; ".join(filter(None, [answer.problem, problem])), at=at)

    async def _try(self, trial: Trial, out: Path) -> TrialResult:
        try:
            record = await self._run(trial, out)
        except PresmokeError as error:
            return TrialResult(trial, note=str(error))
        self._leave_out_bad_cards(record)
        keys = {case.key for case in self._cases}
        return _finding(trial, record, [r for r in record.results if r.case.key in keys])

    async def _run(
        self, trial: Trial, out: Path, isolation: Isolation | None = None, is_dry: bool = False
    ) -> RunRecord:
        commit = self._commits[trial.commit]
        options: dict[str, object] = {
            "exact_filter": tuple({case.id for case in self._cases}),
            "repeat": trial.repeat,
            "retries": 0 if trial.is_quick else None,
            "dry_run": is_dry,
        }
        if self._cards:
            options["cards"] = backend_of(self._cards).choice_of([c.id for c in self._cards])
        directory = out / f"{next(self._numbers):03}_{commit.short}"
        return await self._runner.run(commit, directory, isolation, **options)

    def _leave_out_bad_cards(self, record: RunRecord) -> None:
        bad = {c.card.id: c.evidence for c in record.cards.values() if c.state == "quarantined"}
        for card in [card for card in self._cards if card.id in bad]:
            if len(self._cards) > max(1, *(case.cards for case in self._cases)):
                self._cards.remove(card)
                self._say(f"card {card.id} is left out: {bad[card.id]}")

    def _note(self, finding: TrialResult) -> None:
        if self._runner.signals:
            return
        self.search.note(finding)
        words = {(True, False): "PASS", (False, True): "FAIL", (True, True): "BOTH"}
        word = words.get((finding.passes > 0, finding.failures > 0), "SKIP")
        note = f": {finding.note}" if finding.note else ""
        self._say(f" {word} {self._commits[finding.trial.commit]}{note}")


def _finding(trial: Trial, record: RunRecord, results: Sequence[CaseResult]) -> TrialResult:
    if record.stops or record.is_partial:
        return TrialResult(trial, note=record.problems[0])
    for result in results:
        if result.kind is Reason.SLOWER:
            return TrialResult(trial, failures=_passes(result), note=result.reason)
        failed = [a for a in result.attempts if a.has_failed]
        attempt = failing_attempt(result) or (failed[0] if failed and result.flaky else None)
        if attempt and attempt.kind is not Reason.BROKEN and result.blame != "card":
            in_build = attempt.steps[-1].stage in (Stage.CLEAN, Stage.BUILD) and not attempt.cards
            note = headline_of(record, result) or attempt.reason
            return TrialResult(trial, _passes(result), len(failed), in_build, note)
    # A matrix may skip some of its rows.
    unjudged = [r for r in results if not _passes(r) and r.kind is not Reason.SKIPPED]
    if unjudged or not any(map(_passes, results)):
        return TrialResult(
            trial, note=(unjudged or results)[0].reason if results else "no such case"
        )
    return TrialResult(trial, passes=min(filter(None, map(_passes, results))))


def _passes(result: CaseResult) -> int:
    return sum(attempt.status is Status.PASS for attempt in result.attempts)
