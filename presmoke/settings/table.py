"""Every option of the gate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from presmoke.model.layout import REPORTS_DIR
from presmoke.model.plan import Shard
from presmoke.settings import values as v
from presmoke.settings.option import Option
from presmoke.settings.values import CardChoice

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
        "A second file like presmoke.toml. Its settings win, and its tables come after.",
        env="PRESMOKE_CONFIG", metavar="FILE")
    arch = Option(v.arch, "dav-2201", "The chip architecture.",
        env="ARCH PRESMOKE_ARCH", metavar="ARCH")
    modes = Option[tuple[str, ...]](v.modes, ("npu",),
        "Some of npu, cpu and sim. Only npu needs a card.", env="MODES MODE", metavar="LIST")
    ascend_home_dir = Option(v.path, Path("/usr/local/Ascend/ascend-toolkit/latest"),
        "Where CANN's set_env.sh is.", env="ASCEND_HOME_DIR", metavar="DIR")
    werror = Option(v.switch, False, "Pass PRESMOKE_WERROR=1 to the cases.", env="PRESMOKE_WERROR")
    clean_vendors = Option(v.switch, False,
        "Empty opp/vendors first. Without it, a full asc-devkit run removes only its own packages.",
        negation="--no-clean-vendors")
    runner_mode = Option(v.runner_mode, "case-runner", "Kept for the shell script's callers.",
        env="RUNNER_MODE", metavar="MODE")


class Selection:
    """Selecting cases"""

    filter = Option[tuple[str, ...]](v.texts, (), "Take the cases whose id contains this.",
        metavar="TEXT", repeatable=True)
    exact_filter = Option[tuple[str, ...]](v.texts, (),
        "Take the case with this id, or else those whose id ends in /ID.",
        metavar="ID", repeatable=True)
    exclude = Option[tuple[str, ...]](v.texts, (), "Leave out the cases whose id contains this.",
        metavar="TEXT", repeatable=True)
    tag = Option[tuple[str, ...]](v.words, (), "Keep only the cases with one of these tags.",
        metavar="LIST", repeatable=True)
    exclude_tag = Option[tuple[str, ...]](v.words, (),
        "Leave out the cases with one of these tags.", metavar="LIST", repeatable=True)
    changed_since = Option[str | None](v.text, None,
        "Keep only the cases that the changes since this git revision touch.", metavar="REF")
    changed_files = Option[Path | str | None](v.path_or_stdin, None,
        "The same for the paths in this file, one to a line; - is stdin.", metavar="FILE")
    ignore_changes = Option[tuple[str, ...]](v.texts, (),
        "Changed files that belong to no case and need no run.", metavar="GLOB", repeatable=True)
    rerun_failed = Option[str | None](v.text, None,
        "Keep only what failed or did not run in RUN, by default the last run.",
        metavar="RUN", bare=LAST_RUN)
    cases_from = Option[Path | None](v.path, None,
        "Keep only the cases in this file, as `list` or `list --json` prints them.",
        metavar="FILE")
    shard = Option[Shard | None](v.shard, None, "Run the Kth of N parts.", metavar="K/N")
    shard_timings = Option[Path | None](v.path, None,
        "Split --shard by these timings; takes what --schedule-report takes.", metavar="RUN")
    with_deps = Option(v.switch, True,
        "Add what the selected cases need. On by default, and off in the asc-devkit preset.",
        negation="--no-deps")
    allow_empty = Option(v.switch, False, "Pass when nothing is selected.")
    stages = Option(v.one_of("all", "build"), "all", "all, or build to stop after the builds.",
        metavar="WHICH")


class Cards:
    """Cards"""

    cards = Option[CardChoice | None](v.cards, None,
        "auto (the default), logic ids and ranges such as 0-3,6, or virtual:N.",
        env="NPU_CARDS", metavar="CARDS")
    primary_card = Option[int | None](v.at_least(0), None,
        "Without --cards, the only card. Also the last resort when auto finds none.",
        env="PRIMARY_CARD", metavar="ID")
    fallback_cards = Option[CardChoice | None](v.cards, None,
        "The cards for a host that has neither npu-smi nor device files. Refused with CI set.",
        metavar="CARDS")
    retry_cards = Option[tuple[int, ...] | None](v.card_ids, None,
        "The cards for retries, which may lie outside the pool. By default the pool's others.",
        env="RETRY_CARDS", metavar="LIST")
    exclude_health = Option[tuple[str, ...]](v.words, ("Critical", "UNKNOWN"),
        "Leave out the cards to which npu-smi gives this health.", metavar="LIST")
    card_lock_dir = Option(v.path, Path("/tmp/presmoke-cards"),
        "The card locks that all users and checkouts of the host share.",
        env="PRESMOKE_CARD_LOCK_DIR", metavar="DIR")
    card_dev_glob = Option(v.text, "/dev/davinci[0-9]*", "The cards' device files.",
        env="NPU_CARD_DEV_GLOB", metavar="GLOB")
    npu_smi_timeout = Option(v.seconds, 10.0, "How long npu-smi may take.",
        env="PRESMOKE_NPU_SMI_TIMEOUT", metavar="S")
    probe = Option(v.text, "auto",
        "What checks each card: auto (the built-in probe), none, or a shell command.",
        env="PRESMOKE_PROBE", metavar="WHAT")
    probe_timeout = Option(v.seconds, 60.0, "How long the probe may take.", metavar="S")


class Limits:
    """Time limits and retries"""

    timeout = Option(v.seconds, 120.0, "For a run stage in npu mode.", env="TIMEOUT", metavar="S")
    cpu_run_timeout = Option(v.seconds, 300.0, "For a run stage in cpu or sim mode.",
        env="CPU_RUN_TIMEOUT", metavar="S")
    build_timeout = Option(v.seconds, 3600.0, "For a build or a clean.",
        env="BUILD_TIMEOUT", metavar="S")
    verify_timeout = Option(v.seconds, 600.0, "For a verify stage.",
        env="VERIFY_TIMEOUT", metavar="S")
    deadline = Option[float | None](v.seconds, None, "End the whole run, red, after this long.",
        metavar="S")
    card_wait_timeout = Option(v.seconds, 3600.0,
        "End the run, red, when other runs keep it from every card for this long.", metavar="S")
    retries = Option[int | None](v.at_least(0), None,
        "Extra attempts after a timeout or a device fault: 2, or one per retry card. "
        "0 also turns controls and quarantine off.", env="PRESMOKE_RETRIES", metavar="N")
    max_failures = Option[int | None](v.at_least(1), None,
        "End the run once this many cases have failed.", metavar="N")
    fail_on_flaky = Option(v.switch, False, "Fail the run when a case passed only on a later try.")
    repeat = Option(v.at_least(1), 1,
        "Build once and run each case N times across the cards, with no retries.", metavar="N")
    resume = Option[Path | None](v.path, None, "Run what RUN has no outcome for, and add it there.",
        metavar="RUN")


class Comparing:
    """Comparing with another run or commit"""

    baseline = Option[str | None](v.text, None,
        "Compare with this run directory, report.json or upload's URL.", metavar="RUN")
    against = Option[str | None](v.text, None,
        "Run the failed cases again where the branch left this git revision.", metavar="REF")
    prepare = Option[str | None](v.text, None,
        "Run this in the checkout of another commit before its cases.", metavar="CMD")
    allow_known_failures = Option(v.switch, False,
        "Skip the failures that the baseline or that revision has too.")
    fail_on_slower = Option(v.switch, False,
        "Fail a case whose kernels are slower than in the baseline.")


class Parallelism:
    """Parallelism and order"""

    jobs = Option(v.count_or_auto, None, "Builds at a time per card, or auto (the default).",
        env="JOBS", metavar="N")
    make_jobs = Option(v.count_or_auto, None,
        "Jobs within one build, or auto: the CPUs divided by the builds.",
        env="MAKE_JOBS", metavar="N")
    npu_slots = Option(v.at_least(1), 1, "Run stages at a time per card.",
        env="NPU_SLOTS", metavar="N")
    cpu_run_slots = Option(v.count_or_auto, None,
        "Run stages at a time without a card, or auto: the CPUs.", env="CPU_RUN_SLOTS", metavar="N")
    schedule = Option(v.schedule, "auto",
        "auto (history, else the schedule file, else by id), fixed (the file) or default (by id).",
        env="SCHEDULE", metavar="NAME")
    schedule_file = Option[Path | None](v.path, None,
        "Case ids in build order; by default scripts/presmoke/schedules/ARCH_MODE.txt.",
        env="SCHEDULE_FILE", metavar="FILE")
    strict_schedule = Option(v.switch, False,
        "In a full run, refuse a schedule file with a missing, stale or repeated id.",
        env="STRICT_SCHEDULE")
    schedule_report = Option[Path | None](v.path, None,
        "Seed the history from a run directory, a report.json or an ALL_CASE_TIMINGS.tsv.",
        env="SCHEDULE_REPORT", metavar="PATH")
    schedule_frontload_count = Option[int | None](v.at_least(0), None,
        "Put this many of the longest builds first.", metavar="N")
    export_schedule = Option[Path | None](v.path, None, "Write the order as a schedule file.",
        metavar="FILE")
    history = Option[Path | None](v.path, None,
        "The database of earlier runs; by default .presmoke/history.db in the project.",
        env="PRESMOKE_HISTORY", metavar="FILE")


class Output:
    """Output"""

    out = Option[Path | None](v.path, None,
        "The run directory; by default a new one in the project's presmoke_reports.",
        env="OUT_ROOT", metavar="DIR", aliases="--results")
    keep_runs = Option[int | None](v.at_least(1), None,
        "Delete all but the latest N runs in presmoke_reports.", metavar="N")
    dry_run = Option(v.switch, False, "Write the reports and run nothing.")
    suggestions_only = Option(v.switch, False, "Write only the suggestions.")
    keep_artifacts = Option(v.switch, False, "Keep the builds of the cases that passed.")
    report_format = Option(v.one_of("all", "console", "json", "markdown"), "all",
        "What each card's directory gets: all, json, markdown or console (neither).",
        env="REPORT_FORMAT", metavar="NAME")
    template_dir = Option[Path | None](v.path, None, "Templates that replace the bundled ones.",
        metavar="DIR")
    log_dir = Option[Path | None](v.path, None, "Also copy each case's logs here.", metavar="DIR")
    log_limit_mb = Option(v.at_least(1), 64, "Of a stage's output beyond this, keep only the end.",
        env="PRESMOKE_LOG_LIMIT_MB", metavar="N")
    lock_dir = Option[Path | None](v.path, None,
        "The run lock; by default .presmoke_locks/run_presmoke.lock in the project.",
        env="LOCK_DIR", metavar="DIR")
    state_dir = Option[Path | None](v.path, None,
        "A fresh directory that all cases share; by default .state in the run directory.",
        env="PRESMOKE_SHARED_STATE_DIR", metavar="DIR")
    profile = Option(v.switch, False, "Run each run stage that holds a card under msprof.",
        env="PRESMOKE_PROFILE")
    verbose = Option(v.switch, False, "Also print each stage as it starts.", aliases="-v")
    quiet = Option(v.switch, False, "Print only failures and the summary.", aliases="-q")
    stream = Option(v.switch, False, "Also print the stages' output as it comes.",
        env="PRESMOKE_STREAM")
    slow_after = Option(v.seconds, 60.0, "Name a stage that has been running for this long.",
        env="PRESMOKE_SLOW_AFTER", metavar="S")
    heartbeat = Option(v.seconds, 30.0,
        "Off a terminal, print the progress after this much silence.",
        env="PRESMOKE_HEARTBEAT", metavar="S")


class Cloud:
    """Cloud"""

    cloud_metadata = Option(v.switch, False,
        "Ask the provider's metadata service about the instance.", env="PRESMOKE_CLOUD_METADATA")
    upload = Option[str | None](v.text, None, "Store the run directory under this URL.",
        env="PRESMOKE_UPLOAD", metavar="URL")
    price_per_hour = Option[float | dict[str, float] | None](v.price, None,
        "What one host costs; in presmoke.toml also a table by instance type.", metavar="AMOUNT")
    currency = Option[str | None](v.text, None, "The currency of that price.", metavar="NAME")
    sample_interval = Option[float | None](v.seconds, None,
        "Record the cards' use, memory and power, and the host's load, this often.",
        env="PRESMOKE_SAMPLE_INTERVAL", metavar="S")
    otlp_endpoint = Option[str | None](v.text, None,
        "Send the run to this OpenTelemetry receiver over HTTP.",
        env="PRESMOKE_OTLP_ENDPOINT", metavar="URL")


class Hosts:
    """Several hosts"""

    hosts = Option[tuple[str, ...] | None](v.words, None,
        "Run on these hosts over ssh, or with local:N on N processes that act as hosts.",
        env="PRESMOKE_HOSTS", metavar="LIST")
    ssh_config = Option[Path | None](v.path, None, "The OpenSSH client config for --hosts.",
        env="PRESMOKE_SSH_CONFIG", metavar="FILE")
    scheduler = Option[str | None](v.text, None, "Run on the workers of this Dask cluster.",
        env="PRESMOKE_SCHEDULER", metavar="ADDRESS")
    tls_ca = Option[Path | None](v.path, None, "The certificate authority of that cluster.",
        env="PRESMOKE_TLS_CA", metavar="FILE")
    tls_cert = Option[Path | None](v.path, None, "Our certificate for it.",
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
