"""The parts of a `report.json` by which runs are compared, and the rule for new and known."""

from collections.abc import Collection

from msgspec import Struct

from presmoke.model.case import CaseKey
from presmoke.model.outcome import Origin, Reason, Status
from presmoke.model.profile import Kernel, KernelTimings
from presmoke.record.upgrade import reason_from_text


class _Step(Struct):
    kind: str
    rc: int | None
    duration_s: float


class _Attempt(Struct):
    host: str
    cards: tuple[int, ...]
    status: Status
    log_file: str | None
    steps: tuple[_Step, ...] = ()
    profile: str | None = None
    fingerprint: str | None = None


class _Card(Struct):
    host: str
    id: int
    name: str | None = None


class ReportedCase(Struct):
    example: str
    mode: str
    status: Status
    reason: str = ""
    rc: int | None = None
    flaky: bool = False
    evidence: str = ""
    cause: str | None = None
    fingerprint: str | None = None
    """The signature of its failure, also of a known one that was let through."""
    origin: str | None = None
    log_file: str | None = None
    kernels: tuple[Kernel, ...] = ()
    attempts: tuple[_Attempt, ...] = ()
    signatures: frozenset[str | None] | None = None
    """Of the failed attempts that count. Only a journal tells which were a bad card's."""

    @property
    def has_failed(self) -> bool:
        """Also true of a known failure that was let through."""
        return self.status is Status.FAIL or self.origin == "known"

    @property
    def was_blocked(self) -> bool:
        return reason_from_text(self.status, self.reason) is Reason.PREREQUISITE_FAILED

    @property
    def deciding(self) -> _Attempt | None:
        return next((a for a in reversed(self.attempts) if a.log_file == self.log_file), None)

    @property
    def causes(self) -> Collection[str | None]:
        """Every attempt counts, or an old failure in the first could hide a new one in the next."""
        of_attempts = self.signatures
        if of_attempts is None:
            of_attempts = frozenset(filter(None, (each.fingerprint for each in self.attempts)))
        return {self.fingerprint, *of_attempts}


class Report(Struct):
    run_id: str
    arch: str
    virtual: bool
    partial: bool
    results: list[ReportedCase]
    verdict: Status = Status.FAIL
    summary: dict[str, int] = {}
    elapsed_s: float = 0.0
    commit: str | None = None
    cann: str | None = None
    cards: list[_Card] = []

    def by_case(self) -> dict[CaseKey, ReportedCase]:
        return {CaseKey(result.example, result.mode): result for result in self.results}

    def has_ended(self, result: ReportedCase) -> bool:
        """False for a case that the run's early end cut short, or kept from starting."""
        unfinished = Reason.NOT_RUN.text(), Reason.INTERRUPTED.text()
        return not (self.partial and result.reason.startswith(unfinished))

    def timings_of(self, result: ReportedCase) -> KernelTimings:
        if (attempt := result.deciding) is None:
            return KernelTimings()
        used = (c for c in self.cards if c.host == attempt.host and c.id in attempt.cards)
        card_name = ", ".join(sorted({card.name for card in used if card.name})) or None
        has_profile = bool(attempt.profile or result.kernels)
        return KernelTimings(result.kernels, self.arch, card_name, has_profile)

    def kernel_timings(self) -> dict[CaseKey, KernelTimings]:
        """Of the cases that ran to their end with a profile."""
        results = self.by_case().items()
        passed = ((k, r) for k, r in results if r.deciding and r.deciding.status is Status.PASS)
        return {key: each for key, r in passed if (each := self.timings_of(r)).has_profile}

    def origins_since(self, other: "Report") -> dict[CaseKey, Origin | None]:
        """For each failure, whether `other` has it too. None where that gives no answer."""
        theirs, is_same_commit = other.by_case(), bool(self.commit and self.commit == other.commit)

        def origin(here: ReportedCase, there: ReportedCase | None) -> Origin | None:
            if there is None:
                return "new"
            if there.status is Status.SKIP and there.fingerprint is None:
                return None
            if is_same_commit and there.origin == "new":  # Running it twice does not make it old.
                return "new"
            if there.fingerprint is None or set(here.causes) != {there.fingerprint}:
                return "new"
            return None if self.has_another_cann(other) else "known"

        failures = ((k, r) for k, r in self.by_case().items() if r.has_failed and self.has_ended(r))
        return {key: origin(result, theirs.get(key)) for key, result in failures}

    def has_another_cann(self, other: "Report") -> bool:
        return bool(self.cann and other.cann and self.cann != other.cann)
