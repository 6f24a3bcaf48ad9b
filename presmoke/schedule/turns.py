"""Make cases take turns in the output locations that they share, once one writes there."""

from collections import defaultdict
from collections.abc import Iterable

from presmoke.schedule.case_run import CaseRun


class Turns:
    """For all hosts together, since those may share a checkout."""

    def __init__(self, written: Iterable[str]) -> None:
        self._written = set(written)
        self._users: dict[str, set[CaseRun]] = defaultdict(set)
        self._last_user: dict[str, CaseRun] = {}

    def note_written(self, paths: Iterable[str]) -> None:
        self._written.update(paths)

    def must_wait(self, run: CaseRun) -> bool:
        written = self._written.intersection(run.shared_paths)
        return any(user is not run for path in written for user in self._users[path])

    def enter(self, run: CaseRun) -> bool:
        """Returns whether another case may have written there since this one did."""
        written = self._written.intersection(run.shared_paths)
        follows_another = any(self._last_user.get(path) is not run for path in written)
        for path in run.shared_paths:
            self._users[path].add(run)
            self._last_user[path] = run
        return follows_another

    def leave(self, run: CaseRun) -> None:
        for path in run.shared_paths:
            self._users[path].discard(run)
