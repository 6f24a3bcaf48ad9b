"""Which cases wait for which: `needs`, `after` and groups."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from presmoke.blame.result import Result
from presmoke.model.case import CaseKey, Stage
from presmoke.model.links import families
from presmoke.model.outcome import Reason, Status
from presmoke.schedule.case_run import CaseRun


class Family(Struct, eq=False):
    """Cases linked by `needs` or `group`. They share a host, and a lease on their group locks."""

    members: list[CaseRun]
    paths: tuple[str, ...]
    path_users: frozenset[CaseRun]
    host: str | None = None
    lease: int | None = None
    has_paths: bool = False


class Dependencies:
    def __init__(self, runs: Mapping[CaseKey, CaseRun], setups: Sequence[CaseRun] = ()) -> None:
        everyone = [*runs.values(), *setups]
        self._needs = {run: _named(run, run.case.needs, runs) for run in everyone}
        self._unmet_needs = {run: set(needs) for run, needs in self._needs.items()}
        self._unmet_after = {run: set(_named(run, run.case.after, runs)) for run in everyone}
        self._dependents = _reverse(self._unmet_needs)
        self._followers = _reverse(self._unmet_after)
        self._groups: dict[str | None, list[CaseRun]] = defaultdict(list)
        for run in runs.values():
            if run.case.group is not None:
                self._groups[run.case.group].append(run)
        self._undecided_in = {group: set(members) for group, members in self._groups.items()}
        self.family_of: dict[CaseRun, Family] = {}
        for cases in families([run.case for run in runs.values()], with_after=False):
            members = [runs[case.key] for case in cases]
            locked = {case.group for case in cases if case.group_lock and case.group}
            family = Family(
                members,
                paths=tuple(sorted({case.group_lock for case in cases if case.group_lock})),
                path_users=frozenset(
                    r for r in members if r.case.group_lock or r.case.group in locked
                ),
            )
            self.family_of.update(dict.fromkeys(members, family))
            # Running a case again would change files on which others rely, or miss files
            # that its group has cleaned away.
            shares_files = bool(family.paths) or any(case.group for case in cases)
            for run in members:
                run.is_awaited = run in self._dependents or run in self._followers
                run.info.may_be_control &= not (shares_files or run.is_awaited)
        for run in setups:
            paths = tuple(filter(None, [run.case.group_lock]))
            self.family_of[run] = Family([run], paths, frozenset([run] if paths else []))
            run.is_awaited, run.info.may_be_control = True, False

    def may_begin(self, run: CaseRun) -> bool:
        # Waiting with a lock or a card in hand could keep it from the very case that is awaited.
        holds_something = run.case.locks or run.shared_paths or Stage.BUILD in run.case.card_stages
        builds_first = Stage.BUILD in run.case.commands and Stage.RUN in run.case.commands
        may_wait_later = builds_first and not holds_something
        return not self._unmet_needs[run] and (may_wait_later or self.may_run(run))

    def may_run(self, run: CaseRun) -> bool:
        return not self._unmet_after[run]

    def holds_build(self, run: CaseRun) -> bool:
        """A group is cleaned together, once each member has its outcome."""
        return bool(self._undecided_in.get(run.case.group))

    def note_outcome(self, run: CaseRun) -> list[CaseRun]:
        """Returns the cases that may now be cleaned."""
        if (undecided := self._undecided_in.get(run.case.group)) is None:
            return [run]
        undecided.discard(run)
        return [] if undecided else self._groups[run.case.group]

    def dependents(self, run: CaseRun) -> Iterator[tuple[CaseRun, Result | None]]:
        """Those that waited for this outcome, each with its skip, or None if it may go on."""
        assert run.outcome is not None
        for dependent in self._dependents.get(run, ()):
            if dependent.outcome is None and run in self._unmet_needs[dependent]:
                may_skip = run.case.id in dependent.case.skippable_needs
                is_forgone = may_skip and run.outcome.kind is Reason.SKIPPED
                if run.outcome.status is not Status.PASS and not is_forgone:
                    yield dependent, self._skip(dependent)
                else:
                    self._unmet_needs[dependent].remove(run)
                    yield dependent, None

    def note_done(self, run: CaseRun) -> list[CaseRun]:
        """Returns the cases whose last `after` case this was."""
        followers = [f for f in self._followers.get(run, ()) if run in self._unmet_after[f]]
        for follower in followers:
            self._unmet_after[follower].remove(run)
        return [follower for follower in followers if self.may_run(follower)]

    def reopen(self, family: Family, hosts: Container[str | None]) -> list[CaseRun]:
        """The prerequisites that must pass again, since they did so on none of `hosts`."""
        pending = [run for run in family.members if run.outcome is None]
        reopened: dict[CaseRun, None] = {}
        while pending:
            dependent = pending.pop()
            for run in self._needs[dependent]:
                if run.outcome and run.outcome.status is Status.PASS and run.host not in hosts:
                    self._unmet_needs[dependent].add(run)
                    pending += [] if run in reopened else [run]
                    reopened[run] = None
        for run in family.members:
            if run.outcome and run.case.needs and run.host not in hosts:
                run.info.may_be_control = False  # It would miss its prerequisites.
        for run in reopened:
            self._undecided_in.get(run.case.group, set()).add(run)
        return list(reopened)

    def _skip(self, dependent: CaseRun) -> Result:
        ended = [(run.case.id, run.outcome) for run in self._needs[dependent] if run.outcome]
        failed = [
            name
            for name, outcome in ended
            if outcome.status is Status.FAIL or outcome.kind is Reason.PREREQUISITE_FAILED
        ]
        skipped = [name for name, outcome in ended if outcome.status is Status.SKIP]
        kind = Reason.PREREQUISITE_FAILED if failed else Reason.PREREQUISITE_SKIPPED
        return Result(Status.SKIP, kind, ", ".join(failed or skipped))


def _named(run: CaseRun, ids: Iterable[str], runs: Mapping[CaseKey, CaseRun]) -> list[CaseRun]:
    """The ids of set-ups are left out."""
    return [runs[key] for other in ids if (key := CaseKey(other, run.case.mode)) in runs]


def _reverse(edges: Mapping[CaseRun, Iterable[CaseRun]]) -> dict[CaseRun, list[CaseRun]]:
    reverse = defaultdict(list)
    for source, targets in edges.items():
        for target in targets:
            reverse[target].append(source)
    return dict(reverse)
