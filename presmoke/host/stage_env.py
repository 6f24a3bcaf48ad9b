"""What the stages of one run find on a host: directories and variables."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from presmoke.cards.leases import device_variables
from presmoke.host.directories import Spares
from presmoke.host.job_cap import JOB_CAP_FUNCTIONS
from presmoke.keeper import protocol
from presmoke.model.card import HostInfo
from presmoke.model.case import Case
from presmoke.model.layout import ARTIFACTS_DIR, BUILD_DIR, STATE_DIR, AttemptFiles
from presmoke.settings.table import Settings

RUNTIME_LOG_PATH = "ASCEND_PROCESS_LOG_PATH"
BASE_PORT = "HCCL_IF_BASE_PORT"
_STATE_OWNER = ".presmoke-run"


class StageEnv:
    def __init__(
        self,
        settings: Settings,
        host: HostInfo,
        environ: Mapping[str, str],
        run_dir: Path,
        run_id: str,
    ) -> None:
        self.run_dir = run_dir
        self._root = str(run_dir)
        self.spares = Spares(run_dir)
        self.host = host.name
        self.environ = environ
        idle_card = host.pool[0].id if host.pool else settings.primary_card or 0
        make_jobs = str(host.slots.make_jobs)
        self._common = {
            **JOB_CAP_FUNCTIONS,
            **environ,
            **device_variables([idle_card]),
            "CMAKE_BUILD_PARALLEL_LEVEL": environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or make_jobs,
            # Or what a Python stage printed before it hung would die in its buffer.
            "PYTHONUNBUFFERED": environ.get("PYTHONUNBUFFERED") or "1",
            "PRESMOKE_PROJECT_ROOT": str(settings.project_root),
            "PRESMOKE_ARCH": settings.arch,
            "PRESMOKE_WERROR": str(int(settings.werror)),
            "PRESMOKE_STATE_DIR": str(_state_dir(settings.state_dir, run_dir, run_id)),
            "PRESMOKE_MAKE_JOBS": make_jobs,
            "PRESMOKE_HOST": host.name,
            "PRESMOKE_PID": str(os.getpid()),
        }
        self.shared_env = protocol.share(self._common)

    def path(self, relative: str) -> str:
        """As a string, since a Path costs more than most of the calls that it is made for."""
        return f"{self._root}/{relative}"

    def build_dir(self, case: Case) -> str:
        return f"{self._root}/{BUILD_DIR}/{case.file_name}"

    def artifact_dir(self, case: Case) -> str:
        return f"{self._root}/{ARTIFACTS_DIR}/{case.file_name}"

    def scratch_dir(self, files: AttemptFiles) -> Path:
        return self.run_dir / files.directory / "scratch" / files.name

    def variables(self, case: Case, attempt: int) -> dict[str, str]:
        return {**self._common, **self.own_variables(case, attempt)}

    def own_variables(
        self, case: Case, attempt: int, cards: Sequence[int] = (), base_port: int | None = None
    ) -> dict[str, str]:
        """What a stage gets on top of `shared_env`."""
        files = AttemptFiles.while_running(case.file_name, attempt)
        runtime_logs = self.environ.get(RUNTIME_LOG_PATH) or self.path(files.runtime_logs)
        variables = {
            **(device_variables(cards) if cards else {}),
            **case.matrix,
            RUNTIME_LOG_PATH: runtime_logs,
            "PRESMOKE_MODE": case.mode,
            "PRESMOKE_CASE": case.id,
            "PRESMOKE_ATTEMPT": str(attempt),
            "PRESMOKE_ARTIFACT_DIR": self.artifact_dir(case),
            "PRESMOKE_PROFILE_DIR": self.path(files.profile),
        }
        if case.has_build_dir:
            variables["BUILD_DIR"] = self.build_dir(case)
        if base_port is not None and not variables.get(BASE_PORT, self.environ.get(BASE_PORT)):
            variables[BASE_PORT] = str(base_port)
        if case.env or case.matrix:
            known = {**self._common, **variables}
            own = {name: _expand_braces(value, known) for name, value in case.env.items()}
            variables.update(own, **case.matrix)
        variables["PRESMOKE_ASCEND_LOG_ROOT"] = variables[RUNTIME_LOG_PATH]
        return variables


def _expand_braces(value: str, variables: Mapping[str, str]) -> str:
    """Only `${NAME}`, so that any other dollar sign stays text."""
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], ""), value)


def _state_dir(given: Path | None, run_dir: Path, run_id: str) -> Path:
    """It must be fresh, but what is in the user's directory is not ours to delete."""
    directory = given or run_dir / STATE_DIR
    directory.mkdir(parents=True, exist_ok=True)
    if given is None:
        return directory
    owner = directory / _STATE_OWNER
    if not any(directory.iterdir()):
        owner.write_text(run_id)
    if owner.is_file() and owner.read_bytes() == run_id.encode():
        return directory
    (directory / f"run-{run_id}").mkdir(exist_ok=True)
    return directory / f"run-{run_id}"
