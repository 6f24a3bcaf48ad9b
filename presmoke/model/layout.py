"""The names inside a run directory. All paths are relative to it."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from presmoke.model.card import HostInfo
from presmoke.model.case import Stage
from presmoke.model.plan import PlannedCase

REPORTS_DIR = "presmoke_reports"
"""In the project. It holds the run directories that no --out names."""

JOURNAL = "events.jsonl"
STATE_DIR = ".state"
BUILD_DIR = ".build"
RUNNING_DIR = ".running"
SAVED_BUILDS_DIR = f"{RUNNING_DIR}/builds"
ARTIFACTS_DIR = "artifacts"
PROBES_DIR = "probes"
AGAINST_DIR = "against"
"""The run directory of the failed cases at the commit of --against."""

LOGGED_STAGES = (Stage.BUILD, Stage.RUN, Stage.VERIFY)
LOG_NAMES = {Stage.CLEAN: Stage.BUILD.value, **{stage: stage.value for stage in LOGGED_STAGES}}


class AttemptFiles(Struct, frozen=True):
    """The files of one attempt. `name` is the case's `file_name`."""

    directory: str
    name: str

    @classmethod
    def while_running(cls, name: str, attempt: int, is_control: bool = False) -> "AttemptFiles":
        """A build starts before its card is known, and the card names the final directory."""
        return cls(f"{RUNNING_DIR}/{'control-' if is_control else ''}{attempt}", name)

    @property
    def log(self) -> str:
        return f"{self.directory}/results/logs/{self.name}.log"

    @property
    def stage_logs(self) -> str:
        return f"{self.directory}/results/logs/stages"

    def stage_log(self, stage: Stage) -> str:
        """The first clean shares the build's log, and the final one has only the case's."""
        if stage not in LOG_NAMES:
            return self.log
        return f"{self.stage_logs}/{self.name}__{LOG_NAMES[stage]}.log"

    @property
    def runtime_logs(self) -> str:
        return f"{self.directory}/results/runtime_logs/{self.name}"

    @property
    def profile(self) -> str:
        return f"{self.directory}/results/profiles/{self.name}"

    @property
    def analysis(self) -> str:
        return f"{self.directory}/results/analysis/{self.name}"

    @property
    def junit(self) -> str:
        return f"{self.directory}/results/junit/{self.name}.xml"

    @property
    def artifacts(self) -> str:
        """Of an attempt that another followed. The last one's are in ARTIFACTS_DIR."""
        return f"{self.directory}/results/artifacts/{self.name}"

    def logs(self) -> list[str]:
        return [self.log, *map(self.stage_log, LOGGED_STAGES)]

    def everything(self) -> list[str]:
        return [*self._movable(only_logs=False), self.analysis]

    def move_to(self, target: "AttemptFiles", run_dir: Path, only_logs: bool = False) -> None:
        """Move what exists."""
        for old, new in zip(self._movable(only_logs), target._movable(only_logs), strict=True):
            _move(run_dir, old, new)

    def take_artifacts(self, run_dir: Path) -> None:
        """Move the case's artifacts to this attempt, to make room for those of the next."""
        _move(run_dir, f"{ARTIFACTS_DIR}/{self.name}", self.artifacts)

    def publish_artifacts(self, run_dir: Path) -> None:
        """Make this attempt's artifacts those of the case."""
        _move(run_dir, self.artifacts, f"{ARTIFACTS_DIR}/{self.name}")

    def _movable(self, only_logs: bool) -> list[str]:
        others = [] if only_logs else [self.junit, self.runtime_logs, self.profile, self.artifacts]
        return [*self.logs(), *others]


def _move(run_dir: Path, old: str, new: str) -> None:
    source, destination = f"{run_dir}/{old}", f"{run_dir}/{new}"
    try:
        os.rename(source, destination)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.lexists(source):
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            os.rename(source, destination)


def probe_log(host: str, card: int, lease: int) -> str:
    return f"{PROBES_DIR}/{_in_file_name(host)}_card{card}_{lease}.log"


def _in_file_name(host: str) -> str:
    return re.sub(r"[^\w.-]", "-", host)[:64]


class Directories:
    """Names the directory in which each attempt is filed."""

    def __init__(self, hosts: Iterable[HostInfo] = ()) -> None:
        self._first_cards: dict[str, int] = {}
        self._taken: set[AttemptFiles] = set()
        for host in hosts:
            self.add_host(host)

    def add_host(self, host: HostInfo) -> None:
        self._first_cards[host.name] = host.pool[0].id if host.pool else 0

    def note(self, files: AttemptFiles) -> None:
        self._taken.add(files)

    def for_first_attempts(self, host: str | None, cards: Sequence[int]) -> str:
        return "full{}{}".format(*self._card_and_host(host, cards))

    def name(self, case: PlannedCase, attempt: int, host: str, cards: Sequence[int]) -> str:
        if attempt == 1:
            return self.for_first_attempts(host, cards)
        card, on_host = self._card_and_host(host, cards)
        name = f"retry_{case.stem}{card}"
        if AttemptFiles(name + on_host, case.file_name) in self._taken:
            name += f"_attempt{attempt}"
        self.note(AttemptFiles(name + on_host, case.file_name))
        return name + on_host

    def _card_and_host(self, host: str | None, cards: Sequence[int]) -> tuple[str, str]:
        """A case that never reached a card goes to the pool's first."""
        host = host or next(iter(self._first_cards), "")
        card = cards[0] if cards else self._first_cards.get(host, 0)
        on_host = f"_{_in_file_name(host)}" if len(self._first_cards) > 1 else ""
        return f"_card{card}", on_host
