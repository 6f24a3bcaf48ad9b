"""Every option of the gate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from presmoke.model.card import CardChoice
from presmoke.model.layout import REPORTS_DIR
from presmoke.model.plan import Shard
from presmoke.settings import values as v
from presmoke.settings.option import Option

LAST_RUN = "last"
_NARROWING = (
    *("filter", "exact_filter", "exclude", "tag", "exclude_tag"),
    *("changed_since", "changed_files", "rerun_failed", "cases_from"),
)


class Table(NamedTuple):
    """One `[[override]]`, `[[suite]]` or `[[setup]]`, as it was read."""

    kind: str
    place: str
    keys: dict[str, Any]
    from_preset: bool


# One option to a row or two reads better than one argument to a row.
# fmt: off
class Project:
    """The project"""

    project_root = Option(v.path, Path(), "The checkout to test.",
        env="PROJECT_ROOT PRESMOKE_PROJECT_ROOT", metavar="DIR")
    config = Option[Path | None](v.path, None,
        "Read this file on top of presmoke.toml.",
        env="PRESMOKE_CONFIG", metavar="FILE")
    arch = Option(v.arch, "dav-2201", "The architecture. Unless set, the chips give it.",
        env="ARCH PRESMOKE_ARCH", metavar="ARCH")
    modes = Option[tuple[str, ...]](v.modes, ("npu",),
        "Any of npu, cpu and sim.", env="MODES MODE", metavar="LIST")
    ascend_home_dir = Option(v.path, Path("/usr/local/Ascend/ascend-toolkit/latest"),
        "Where CANN's set_env.sh is.", env="ASCEND_HOME_DIR", metavar="DIR")
    werror = Option(v.switch, False, "Pass PRESMOKE_WERROR=1 to the cases.", env="PRESMOKE_WERROR")
    clean_vendors = Option(v.switch, False,
        "Empty opp/vendors first. The preset removes only the samples' packages.",
        negation="--no-clean-vendors")
    runner_mode = Option(v.runner_mode, "case-runner", "Kept for the shell script.",
        env="RUNNER_MODE", metavar="MODE")


class Selection:
    """Selecting cases"""

    filter = Option[tuple[str, ...]](v.texts, (), "Take the cases whose id contains this.",
        metavar="TEXT", repeatable=True)
    exact_filter = Option[tuple[str, ...]](v.texts, (),
        "Take the case whose id is ID, or else ends in /ID.",
        metavar="ID", repeatable=True)
    exclude = Option[tuple[str, ...]](v.texts, (), "Drop the cases whose id contains this.",
        metavar="TEXT", repeatable=True)
    tag = Option[tuple[str, ...]](v.words, (), "Keep the cases with any of these tags.",
        metavar="LIST", repeatable=True)
    exclude_tag = Option[tuple[str, ...]](v.words, (),
        "Drop the cases with any of these tags.", metavar="LIST", repeatable=True)
    changed_since = Option[str | None](v.text, None,
        "Keep the cases that changes since REF touch.", metavar="REF")
    changed_files = Option[Path | str | None](v.path_or_stdin, None,
        "Keep the cases that these paths touch; - is stdin.", metavar="FILE")
    ignore_changes = Option[tuple[str, ...]](v.texts, (),
        "Changes to these files outside cases select nothing.", metavar="GLOB", repeatable=True)
    rerun_failed = Option[str | None](v.text, None,
        "Keep what failed or never ran in RUN, or the last run.",
        metavar="RUN", bare=LAST_RUN)
    cases_from = Option[Path | None](v.path, None,
        "Keep the cases in this output of `list`.",
        metavar="FILE")
    shard = Option[Shard | None](v.shard, None, "Run the Kth of N parts.", metavar="K/N")
    shard_timings = Option[Path | None](v.path, None,
        "Split shards by this run's timings.", metavar="RUN")
    with_deps = Option(v.switch, True,
        "Add what the cases need; on, except in the preset.",
        negation="--no-deps")
    allow_empty = Option(v.switch, False, "Pass when nothing is selected.")
    stages = Option(v.one_of("all", "build"), "all", "With build, only build.",
        metavar="WHICH")


class Cards:
    """Cards"""

    cards = Option[CardChoice | None](v.cards, None,
        "auto (the default), logic ids like 0-3,6, or virtual:N.",
        env="NPU_CARDS", metavar="CARDS")
    primary_card = Option[int | None](v.at_least(0), None,
        "Use this card without --cards, or if auto finds none.",
        env="PRIMARY_CARD", metavar="ID")
    fallback_cards = Option[CardChoice | None](v.cards, None,
        "The cards of a host without a driver; refused in CI.",
        metavar="CARDS")
    retry_cards = Option[tuple[int, ...] | None](v.card_ids, None,
        "Retry only on these cards, even outside the pool.",
        env="RETRY_CARDS", metavar="LIST")
    exclude_health = Option[tuple[str, ...]](v.words, ("Critical", "UNKNOWN"),
        "Leave out cards with this health.", metavar="LIST")
    card_lock_dir = Option(v.path, Path("/tmp/presmoke-cards"),
        "The host's shared card locks.",
        env="PRESMOKE_CARD_LOCK_DIR", metavar="DIR")
    card_dev_glob = Option(v.text, "/dev/davinci[0-9]*", "The cards' device files.",
        env="NPU_CARD_DEV_GLOB", metavar="GLOB")
    npu_smi_timeout = Option(v.seconds, 10.0, "How long npu-smi may take.",
        env="PRESMOKE_NPU_SMI_TIMEOUT", metavar="S")
    probe = Option(v.text, "auto",
        "The cards' check: auto, none, or a shell command.",
        env="PRESMOKE_PROBE", metavar="WHAT")
    probe_timeout = Option(v.seconds, 60.0, "How long the probe may take.", metavar="S")


class Limits:
    """Time limits and retries"""

    timeout = Option(v.seconds, 120.0, "The limit for npu run stages.", env="TIMEOUT", metavar="S")
    cpu_run_timeout = Option(v.seconds, 300.0, "The limit for cpu and sim run stages.",
        env="CPU_RUN_TIMEOUT", metavar="S")
    build_timeout = Option(v.seconds, 3600.0, "The limit for builds and cleans.",
        env="BUILD_TIMEOUT", metavar="S")
    verify_timeout = Option(v.seconds, 600.0, "The limit for verify stages.",
        env="VERIFY_TIMEOUT", metavar="S")
    deadline = Option[float | None](v.seconds, None, "Fail the run after this long.",
        metavar="S")
    card_wait_timeout = Option(v.seconds, 3600.0,
        "Fail after waiting this long for any card.", metavar="S")
    retries = Option[int | None](v.at_least(0), None,
        "Retries after a timeout or device fault: 2, or one per retry card. "
        "0 also disables quarantine.", env="PRESMOKE_RETRIES", metavar="N")
    max_failures = Option[int | None](v.at_least(1), None,
        "Stop after N failures.", metavar="N")
    fail_on_flaky = Option(v.switch, False, "Fail if a case passed only on retry.")
    repeat = Option(v.at_least(1), 1,
        "Run each case N times, without retries.", metavar="N")
    resume = Option[Path | None](v.path, None, "Finish an interrupted run.",
        metavar="RUN")


class Comparing:
    """Comparing with another run or commit"""

    baseline = Option[str | None](v.text, None,
        "Compare with this run, report.json or URL.", metavar="RUN")
    against = Option[str | None](v.text, None,
        "Rerun failures where the branch left REF.", metavar="REF")
    prepare = Option[str | None](v.text, None,
        "The command that installs another commit.", metavar="CMD")
    allow_known_failures = Option(v.switch, False,
        "Skip failures that the baseline or REF has too.")
    fail_on_slower = Option(v.switch, False,
        "Fail cases with slower kernels than the baseline.")


class Parallelism:
    """Parallelism and order"""

    jobs = Option(v.count_or_auto, None, "Parallel builds per card, or auto.",
        env="JOBS", metavar="N")
    make_jobs = Option(v.count_or_auto, None,
        "Jobs per build; auto shares the CPUs.",
        env="MAKE_JOBS", metavar="N")
    npu_slots = Option(v.at_least(1), 1, "Parallel run stages per card.",
        env="NPU_SLOTS", metavar="N")
    cpu_run_slots = Option(v.count_or_auto, None,
        "Parallel run stages without cards; auto is one per CPU.", env="CPU_RUN_SLOTS", metavar="N")
    schedule = Option(v.schedule, "auto",
        "auto (history, else file, else id), fixed (file) or default (id).",
        env="SCHEDULE", metavar="NAME")
    schedule_file = Option[Path | None](v.path, None,
        "The build order; by default scripts/presmoke/schedules/ARCH_MODE.txt.",
        env="SCHEDULE_FILE", metavar="FILE")
    strict_schedule = Option(v.switch, False,
        "In full runs, refuse missing, stale or repeated schedule ids.",
        env="STRICT_SCHEDULE")
    schedule_report = Option[Path | None](v.path, None,
        "Seed timings from a run, report.json or ALL_CASE_TIMINGS.tsv.",
        env="SCHEDULE_REPORT", metavar="PATH")
    schedule_frontload_count = Option[int | None](v.at_least(0), None,
        "Put the N longest builds first.", metavar="N")
    export_schedule = Option[Path | None](v.path, None, "Write the order as a schedule file.",
        metavar="FILE")
    history = Option[Path | None](v.path, None,
        "The history; by default .presmoke/history.db.",
        env="PRESMOKE_HISTORY", metavar="FILE")


class Output:
    """Output"""

    out = Option[Path | None](v.path, None,
        "The run directory; by default new, in presmoke_reports.",
        env="OUT_ROOT", metavar="DIR", aliases="--results")
    keep_runs = Option[int | None](v.at_least(1), None,
        "Keep only N runs in presmoke_reports.", metavar="N")
    dry_run = Option(v.switch, False, "Write the reports and run nothing.")
    suggestions_only = Option(v.switch, False, "Write only the suggestions.")
    keep_artifacts = Option(v.switch, False, "Keep passed cases' builds.")
    report_format = Option(v.one_of("all", "console", "json", "markdown"), "all",
        "Each card's reports: all, json, markdown or console (none).",
        env="REPORT_FORMAT", metavar="NAME")
    template_dir = Option[Path | None](v.path, None, "Templates that replace the bundled ones.",
        metavar="DIR")
    log_dir = Option[Path | None](v.path, None, "Also copy each case's logs here.", metavar="DIR")
    log_limit_mb = Option(v.at_least(1), 64, "Cut a stage's log beyond this size.",
        env="PRESMOKE_LOG_LIMIT_MB", metavar="N")
    lock_dir = Option[Path | None](v.path, None,
        "The run lock; by default .presmoke_locks/run_presmoke.lock.",
        env="LOCK_DIR", metavar="DIR")
    state_dir = Option[Path | None](v.path, None,
        "The cases' shared directory; by default the run's .state.",
        env="PRESMOKE_SHARED_STATE_DIR", metavar="DIR")
    profile = Option(v.switch, False, "Profile npu run stages with msprof.",
        env="PRESMOKE_PROFILE")
    verbose = Option(v.switch, False, "Also print each stage as it starts.", aliases="-v")
    quiet = Option(v.switch, False, "Print only failures and the summary.", aliases="-q")
    stream = Option(v.switch, False, "Also print the stages' output as it comes.",
        env="PRESMOKE_STREAM")
    slow_after = Option(v.seconds, 60.0, "Name stages that run this long.",
        env="PRESMOKE_SLOW_AFTER", metavar="S")
    heartbeat = Option(v.seconds, 30.0,
        "In logs, print progress after this much silence.",
        env="PRESMOKE_HEARTBEAT", metavar="S")


class Cloud:
    """Cloud"""

    cloud_metadata = Option(v.switch, False,
        "Ask the provider's metadata service.", env="PRESMOKE_CLOUD_METADATA")
    upload = Option[str | None](v.text, None, "Store the run under this URL.",
        env="PRESMOKE_UPLOAD", metavar="URL")
    price_per_hour = Option[float | dict[str, float] | None](v.price, None,
        "One host's price, or a TOML table by instance type.", metavar="AMOUNT")
    currency = Option[str | None](v.text, None, "The price's currency.", metavar="NAME")
    sample_interval = Option[float | None](v.seconds, None,
        "Record card and host load this often.",
        env="PRESMOKE_SAMPLE_INTERVAL", metavar="S")
    otlp_endpoint = Option[str | None](v.text, None,
        "Send the run to this OTLP/HTTP receiver.",
        env="PRESMOKE_OTLP_ENDPOINT", metavar="URL")


class Hosts:
    """Several hosts"""

    hosts = Option[tuple[str, ...] | None](v.words, None,
        "Run on these ssh hosts; local:N simulates N.",
        env="PRESMOKE_HOSTS", metavar="LIST")
    ssh_config = Option[Path | None](v.path, None, "The OpenSSH client config for --hosts.",
        env="PRESMOKE_SSH_CONFIG", metavar="FILE")
    scheduler = Option[str | None](v.text, None, "Run on this Dask cluster.",
        env="PRESMOKE_SCHEDULER", metavar="ADDRESS")
    tls_ca = Option[Path | None](v.path, None, "The cluster's certificate authority.",
        env="PRESMOKE_TLS_CA", metavar="FILE")
    tls_cert = Option[Path | None](v.path, None, "Our certificate for the cluster.",
        env="PRESMOKE_TLS_CERT", metavar="FILE")
    tls_key = Option[Path | None](v.path, None, "That certificate's key.",
        env="PRESMOKE_TLS_KEY", metavar="FILE")
    allow_unencrypted = Option(v.switch, False, "Accept a --scheduler off loopback without TLS.")
# fmt: on


SECTIONS: tuple[type, ...] = (
    Project,
    Selection,
    Cards,
    Limits,
    Comparing,
    Parallelism,
    Output,
    Cloud,
    Hosts,
)


def options_of(section: type) -> list[Option[Any]]:
    return [value for value in vars(section).values() if isinstance(value, Option)]


OPTIONS = {option.name: option for section in SECTIONS for option in options_of(section)}


class Settings(Project, Selection, Cards, Limits, Comparing, Parallelism, Output, Cloud, Hosts):
    """The value of each option. `sources` names the flag, variable or file that set it."""

    is_other_commit = False
    """Whether the project is at another commit, which may lack cases that this one names."""

    def __init__(
        self,
        given: Mapping[str, object],
        sources: Mapping[str, str] = {},
        tables: tuple[Table, ...] = (),
    ) -> None:
        vars(self).update(given)
        self.sources = dict(sources)
        self.tables = tables

    def source(self, name: str) -> str:
        """How a message should name the option, so that the user finds where it was set."""
        return self.sources.get(name, OPTIONS[name].flag)

    def default_to(self, **values: object) -> None:
        """Change the options that the user did not set."""
        vars(self).update({name: v for name, v in values.items() if name not in self.sources})

    def came_from_flag(self, name: str) -> bool:
        return self.sources.get(name, "").startswith("--")

    @property
    def retry_limit(self) -> int:
        if self.retries is not None:
            return self.retries
        return len(self.retry_cards) if self.retry_cards else 2

    @property
    def selects_by_changes(self) -> bool:
        return self.changed_since is not None or self.changed_files is not None

    @property
    def own_dir(self) -> Path:
        return self.project_root / ".presmoke"

    @property
    def reports_dir(self) -> Path:
        return self.project_root / REPORTS_DIR

    @property
    def own_paths(self) -> list[Path]:
        """Where presmoke itself writes, apart from the directory that --out names."""
        named = self.card_lock_dir, self.log_dir, self.state_dir, self.export_schedule
        return [
            *(self.own_dir, self.reports_dir, self.project_root / ".presmoke_locks"),
            *(Path(f"{self.history_path}{end}") for end in ("", "-journal", "-wal", "-shm")),
            *(Path(f"{self.run_lock_path}{end}") for end in ("", ".guard")),
            *filter(None, named),
        ]

    @property
    def history_path(self) -> Path:
        return self.history or self.own_dir / "history.db"

    @property
    def run_lock_path(self) -> Path:
        return self.lock_dir or self.project_root / ".presmoke_locks" / "run_presmoke.lock"

    @property
    def selection_flags(self) -> tuple[str, ...]:
        """The options that narrow the suite, as they would be typed. Empty in a full run."""
        flags: list[str] = []
        for name in _NARROWING:
            value = getattr(self, name) or ()
            for item in value if isinstance(value, tuple) else [value]:
                flags += [OPTIONS[name].flag, str(item)]
        return tuple(flags)
