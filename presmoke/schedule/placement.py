"""Which waiting case begins next, and on which host."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager

from presmoke.model.case import Case, Stage, requirement_reason
from presmoke.model.outcome import Purpose
from presmoke.schedule.case_run import CaseRun
from presmoke.schedule.dependencies import Family
from presmoke.schedule.host_state import HostState, Queue


class Placement:
    """Cases that the same things hold up share a queue, so only the heads need a look."""

    def __init__(
        self,
        hosts: Mapping[str, HostState],
        family_of: Mapping[CaseRun, Family],
        has_cards: Callable[[str, int], bool],
        ask_for_paths: Callable[[Family], None],
        wake: Callable[[CaseRun], None],
    ) -> None:
        """`wake` is told of each case whose homes have changed."""
        self._wake = wake
        self._hosts = hosts
        self._family_of = family_of
        self._has_cards = has_cards
        self._ask_for_paths = ask_for_paths
        self._queues: dict[tuple[bool, Hashable], Queue] = {}
        """By whether the cases wait for a build slot, and by what else can hold them up."""
        self._heads = {False: Queue(), True: Queue()}
        self._key_of: dict[CaseRun, tuple[bool, Hashable]] = {}
        self._for_cards: set[CaseRun] = set()
        self._homes: dict[Hashable, list[str]] = {}

    @property
    def has_new_work(self) -> bool:
        return bool(self._for_cards)

    def offer(self, run: CaseRun) -> None:
        case, task, family = run.case, run.doing, self._family_of[run]
        is_new, first = task.purpose is Purpose.FIRST, run.stages_on(task.host)[0]
        builds = is_new and first in (Stage.CLEAN, Stage.BUILD) and first not in case.card_stages
        is_tied = family.paths or (len(family.members) > 1 and len(self._hosts) > 1)
        ties = (family, run in family.path_users) if is_tied else None
        locks = case.locks + run.shared_paths + (() if run.is_cleaning else case.setups)
        key = self._key_of[run] = (
            builds,
            (task.host or run.only_host, locks, case.cards, case.requires, ties),
        )
        with self._changing(key) as queue:
            queue.push(run, priority=is_new and not (run.is_hurried or case.is_setup))
        if is_new and case.cards:
            self._for_cards.add(run)

    def withdraw(self, run: CaseRun) -> None:
        self._for_cards.discard(run)
        if key := self._key_of.pop(run, None):
            with self._changing(key) as queue:
                queue.discard(run)

    def start_over(self) -> list[CaseRun]:
        """Cards or hosts are gone. Returns every waiting case, since it may have no home left."""
        self._homes = {}
        return list(self._key_of)

    def next_for(self, host: HostState) -> CaseRun | None:
        # A host that built all that it could would take work that others could run sooner.
        is_full = len(self._hosts) > 1 and host.backlog >= max(len(host.info.pool), 1)
        may_build = host.builds.free > len(host.builds.waiting)
        heads = heapq.merge(
            self._heads[False].entries, self._heads[True].entries if may_build else ()
        )
        for is_new, _, run in heads:
            if is_new and is_full:
                break
            if self._may_begin_on(host, run):
                self.withdraw(run)
                self._tie(self._family_of[run], host)
                return run
        return None

    def homes(self, run: CaseRun) -> list[str]:
        """The hosts that can take the case. Its family's first case decides for the others."""
        family = self._family_of[run]
        if family.host is not None and (len(family.members) > 1 or family.lease is not None):
            return [family.host] if family.host in self.fitting(run) else []
        if len(family.members) == 1:
            return self.fitting(run)
        if family not in self._homes:
            each = (self.fitting(member) for member in family.members if member.outcome is None)
            self._homes[family] = list(set(self._hosts).intersection(*each))
        homes = self.fitting(run)
        return [host for host in homes if host in self._homes[family]] or homes

    def fitting(self, run: CaseRun) -> list[str]:
        case = run.case
        if run.only_host is not None:
            return [host for host in self._fitting(case) if host == run.only_host]
        return self._fitting(case)

    def _fitting(self, case: Case) -> list[str]:
        if (key := (case.cards, case.requires)) not in self._homes:
            self._homes[key] = [
                name
                for name, host in self._hosts.items()
                if not requirement_reason(case, host.info.missing_programs)
                if self._has_cards(name, case.cards)
            ]
        return self._homes[key]

    def _may_begin_on(self, host: HostState, run: CaseRun) -> bool:
        family, homes = (
            self._family_of[run],
            [run.doing.host] if run.doing.host else self.homes(run),
        )
        if host.name not in homes or host.keeps_waiting(run):
            return False
        if run in family.path_users and family.lease is None:
            self._tie(family, host)
            self._ask_for_paths(family)
        return family.has_paths or run not in family.path_users

    def _tie(self, family: Family, host: HostState) -> None:
        for member in family.members if family.host is None else ():
            if host.name not in self.fitting(member):
                self._wake(member)
        family.host = host.name

    @contextmanager
    def _changing(self, key: tuple[bool, Hashable]) -> Iterator[Queue]:
        """Keep the heads in step with a change to one queue."""
        queue, heads = self._queues.setdefault(key, Queue()), self._heads[key[0]]
        for _, _, run in queue.entries[:1]:
            heads.discard(run)
        yield queue
        for priority, _, run in queue.entries[:1]:
            heads.push(run, priority)
