"""One attempt of a case, and where it writes on this host."""

from pathlib import Path

from msgspec import Struct

from presmoke.model.case import Case
from presmoke.model.layout import ARTIFACTS_DIR, BUILD_DIR, AttemptFiles


class Attempt(Struct, frozen=True):
    run_dir: Path
    case: Case
    number: int
    is_control: bool = False

    @property
    def files(self) -> AttemptFiles:
        return AttemptFiles.while_running(self.case.file_name, self.number, self.is_control)

    @property
    def build_dir(self) -> Path:
        return self.run_dir / BUILD_DIR / self.case.file_name

    @property
    def artifact_dir(self) -> Path:
        """A control's is thrown away."""
        own = f"{ARTIFACTS_DIR}/{self.case.file_name}"
        return self.run_dir / (self.files.artifacts if self.is_control else own)

    @property
    def junit(self) -> Path:
        return self.run_dir / self.files.junit

    @property
    def profile_dir(self) -> Path:
        return self.run_dir / self.files.profile

    @property
    def runtime_log_dir(self) -> Path:
        return self.run_dir / self.files.runtime_logs

    @property
    def msprof_dir(self) -> Path:
        return self.run_dir / self.files.directory / "scratch" / self.case.file_name
