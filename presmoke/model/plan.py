"""What a run set out to do. All of it is stored, so nothing here holds a variable's value."""

from msgspec import Struct

from presmoke.model.case import Case, CaseKey, Timing, case_label


class PlannedCase(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    mode: str
    stem: str
    is_runner: bool = False
    tags: tuple[str, ...] = ()
    is_work: bool = False
    """It is selected for its own sake, and is not declared skipped."""
    tests_cards: bool = False
    """It is work, and takes cards."""
    node_id: str = ""
    """Of a test of `pytest --npu`: the argument that selects it."""
    is_setup: bool = False
    flaky: str | None = None
    xfail: str | None = None
    expected_s: float | None = None
    """From earlier runs: all stages, and the run stage alone."""
    expected_run_s: float | None = None

    @classmethod
    def of(cls, case: Case, timing: Timing | None = None) -> "PlannedCase":
        is_work = case.skip_reason is None and not (case.is_prerequisite or case.is_setup)
        return cls(
            id=case.id,
            mode=case.mode,
            stem=case.stem,
            is_runner=case.is_runner,
            tags=case.tags,
            is_work=is_work,
            tests_cards=is_work and bool(case.cards),
            is_setup=case.is_setup,
            flaky=case.flaky,
            xfail=case.xfail,
            expected_s=round(timing.total, 3) if timing else None,
            expected_run_s=round(timing.run, 3) if timing else None,
        )

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.id, self.mode)

    @property
    def label(self) -> str:
        return case_label(self.id, self.mode)

    @property
    def file_name(self) -> str:
        return f"{self.stem}__{self.mode}"


class Suggestion(Struct, frozen=True):
    """A remark on a case that does not bear on the verdict."""

    example: str
    category: str
    message: str
    severity: str = "info"
    """`info` or `warn`."""
    hint: str = ""


class Shard(Struct, frozen=True):
    index: int
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class Plan(Struct, frozen=True, kw_only=True):
    arch: str
    modes: tuple[str, ...]
    cases: tuple[PlannedCase, ...]
    digest: str = ""
    """Names the selection before it was split into shards."""
    suggestions: tuple[Suggestion, ...] = ()
    other_shards: dict[int, list[str]] = {}
    """The labels of each other shard's cases, so that a merge can name what it lacks."""


class RunOptions(Struct, frozen=True, kw_only=True):
    """The settings that reports show or depend on."""

    schedule: str = "auto"
    schedule_file: str = ""
    schedule_report: str = ""
    strict_schedule: bool = False
    jobs: str = "auto"
    make_jobs: str = "auto"
    cpu_run_slots: str = "auto"
    timeout: float = 120
    cpu_run_timeout: float = 300
    retries: int = 2
    repeat: int = 1
    stages: str = "all"
    werror: bool = False
    fail_on_flaky: bool = False
    dry_run: bool = False
    is_pytest: bool = False
    """The run is a `pytest --npu` session, whose cases the gate cannot run."""
    report_format: str = "all"
    price_per_hour: float | None = None
    """Of one host."""
    currency: str | None = None
    selection: tuple[str, ...] = ()
    """The flags that narrowed the run."""
    reproduce: tuple[str, ...] = ()
    """A command that runs one case again, once its mode and id are added."""
