"""Where one attempt of a case writes on this host."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from presmoke.model.case import Case
from presmoke.model.layout import ARTIFACTS_DIR, BUILD_DIR, AttemptFiles

_FILE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, by which Linux dates files."""


@dataclass(frozen=True)
class Workspace:
    run_dir: Path
    case: Case
    number: int
    is_control: bool = False
    began_ns: int = field(default_factory=lambda: time.clock_gettime_ns(_FILE_CLOCK))

    @cached_property
    def files(self) -> AttemptFiles:
        return AttemptFiles.while_running(self.case.file_name, self.number, self.is_control)

    @cached_property
    def build_dir(self) -> Path:
        return self.run_dir / BUILD_DIR / self.case.file_name

    @cached_property
    def artifact_dir(self) -> Path:
        """A control's is thrown away."""
        own = f"{ARTIFACTS_DIR}/{self.case.file_name}"
        return self.run_dir / (self.files.artifacts if self.is_control else own)

    @cached_property
    def junit(self) -> Path:
        return self.run_dir / self.files.junit

    @cached_property
    def profile_dir(self) -> Path:
        return self.run_dir / self.files.profile

    @cached_property
    def runtime_log_dir(self) -> Path:
        return self.run_dir / self.files.runtime_logs

    @cached_property
    def msprof_dir(self) -> Path:
        return self.run_dir / self.files.directory / "scratch" / self.case.file_name
