"""Gather what the reports hold kernels against, so that the journal alone can redraw them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from presmoke.model.case import CaseKey
from presmoke.model.profile import EarlierTimings, KernelReference, KernelTimings
from presmoke.record.history import History
from presmoke.record.run import RunRecord
from presmoke.util import git
from presmoke.util.errors import PresmokeError

RUNS_IN_A_TREND = 30
MAX_COMMITS = 20_000


def kernel_references(
    record: RunRecord, history: History, baselines: Mapping[CaseKey, KernelTimings]
) -> dict[CaseKey, KernelReference]:
    """The reference of each profiled case that has a baseline or earlier timings."""
    start = record.start
    keys = sorted(r.case.key for r in record.results if any(a.analysis for a in r.attempts))
    earlier: dict[CaseKey, tuple[EarlierTimings, ...]] = {}
    with suppress(PresmokeError):  # Adding this run to the history warns of the same trouble.
        earlier = history.kernels(keys, start, record.is_virtual, RUNS_IN_A_TREND) if keys else {}
    ancestry = _Ancestry(Path(start.project_root), start.commit)
    references = {}
    for key in keys:
        runs = ancestry.in_order(earlier.get(key, ()))
        if key in baselines or runs:
            references[key] = KernelReference(baselines.get(key), runs, ancestry.parents_of(runs))
    return references


class _Ancestry:
    """The commits that lead to a run's own. git is asked when they are first needed."""

    def __init__(self, root: Path, head: str | None) -> None:
        self._root, self._head = root, head

    def in_order(self, runs: Sequence[EarlierTimings]) -> tuple[EarlierTimings, ...]:
        """The runs of one line of ancestors, by commit. Other branches say nothing of this one.

        Commits that a shallow clone cannot place come first, in the order of their first runs.
        """
        if not runs:
            return ()
        commits = dict.fromkeys(run.commit for run in runs)
        line: list[str | None] = []
        reachable = {self._head}
        for commit, parents in self._parents.items():
            if commit in reachable and commit in commits:
                line.append(commit)
                reachable = set(parents)
            elif commit in reachable:
                reachable.update(parents)
        if not self._parents or self._is_shallow:
            line += [commit for commit in reversed(commits) if commit not in self._parents]
        line.sort(key=lambda commit: commit != self._head)
        return tuple(run for commit in reversed(line) for run in runs if run.commit == commit)

    def parents_of(self, runs: Sequence[EarlierTimings]) -> dict[str, str]:
        commits = filter(None, [self._head, *(run.commit for run in runs)] if runs else [])
        return {c: found[0] for c in commits if len(found := self._parents.get(c, [])) == 1}

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        """The parents of each commit, children first. Empty without git."""
        options = "--date-order", "--parents", f"--max-count={MAX_COMMITS}"
        with suppress(PresmokeError):
            listing = git.run(self._root, "rev-list", *options, self._head) if self._head else ""
            return {ids[0]: ids[1:] for ids in map(str.split, listing.splitlines())}
        return {}

    @cached_property
    def _is_shallow(self) -> bool:
        return git.run(self._root, "rev-parse", "--is-shallow-repository").strip() == "true"
