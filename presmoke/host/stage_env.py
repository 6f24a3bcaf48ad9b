"""The variables that the stages of one run find on a host."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from presmoke.accel.backends import HARDWARE, backend_of
from presmoke.host.workspace import TempDirs, Workspace
from presmoke.keeper.stacks import hook_variables
from presmoke.model.card import Card, HostInfo
from presmoke.model.layout import STATE_DIR
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

_LOG_PATH = HARDWARE.variables.log_path
_STATE_OWNER = ".presmoke-run"
MAX_EXPORTS_BYTES = 2**20
_EXPORT = re.compile(r"(?P<name>[A-Za-z_][A-Za-z0-9_]*) *=(?P<value>[^\0]*)")
_TORCH_CACHE = "TORCH_EXTENSIONS_DIR"

# Exported bash functions cap `make -j` and `cmake --build -j`, since some login profiles would
# drop a wrapper from PATH. Bash parses them at every start, so their body waits in a variable.
_CAP = r"""
local cap=${PRESMOKE_MAKE_JOBS:-1} args=() word jobs
[[ $tool == cmake && ${1-} != --build ]] && { args=("$@"); set --; }
while (($#)); do
  word=$1; shift
  if [[ $word =~ ^(-[iksw]*j|--jobs=?|--parallel=?)([0-9]*)$ ]]; then
    word=${BASH_REMATCH[1]%=} jobs=${BASH_REMATCH[2]}
    if [[ -z $jobs && ${1-} =~ ^[0-9]+$ ]]; then jobs=$1; shift; fi
    if [[ -z $jobs ]] || ((10#$jobs > cap)); then jobs=$cap; fi
    if [[ $word == --* ]]; then args+=("$word" "$jobs"); else args+=("$word$jobs"); fi
  else args+=("$word"); fi
done
command "$tool" ${args[@]+"${args[@]}"}
"""
_FUNCTION = '() { local tool=${FUNCNAME[0]}; eval "${PRESMOKE_CAP_JOBS:?}"; }'

_JOB_CAP_FUNCTIONS = {
    "PRESMOKE_CAP_JOBS": _CAP,
    "BASH_FUNC_make%%": _FUNCTION,
    "BASH_FUNC_cmake%%": _FUNCTION,
}


class StageEnv:
    def __init__(
        self,
        settings: Settings,
        host: HostInfo,
        environ: Mapping[str, str],
        run_dir: Path,
        run_id: str,
        temp_dirs: TempDirs,
    ) -> None:
        self.temp_dirs = temp_dirs
        self._runners_path = _with_cmake_wrapper(environ.get("PATH", os.defpath))
        self._torch_caches: dict[str, Path] = {}
        """For each cache that has a stale lock, the one that takes its place."""
        self._exports: dict[str, dict[str, str]] = {}
        """What each set-up wrote to PRESMOKE_ENV, by its id."""
        self.environ = environ
        self._backend = backend_of(host.cards)
        self._cards = {card.id: card for card in host.cards}
        usable = sorted((card for card in host.cards if not card.excluded), key=lambda c: c.spare)
        self._usable_cards = [card.id for card in usable] or [settings.primary_card or 0]
        make_jobs = str(host.slots.make_jobs)
        self._common = {
            **_JOB_CAP_FUNCTIONS,
            **environ,
            "CMAKE_BUILD_PARALLEL_LEVEL": environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or make_jobs,
            # Or what a Python stage printed before it hung would die in its buffer.
            "PYTHONUNBUFFERED": environ.get("PYTHONUNBUFFERED") or "1",
            "PRESMOKE_PROJECT_ROOT": str(settings.project_root),
            "PRESMOKE_ARCH": settings.arch,
            "PRESMOKE_WERROR": str(int(settings.werror)),
            "PRESMOKE_STATE_DIR": str(_state_dir(settings.state_dir, run_dir, run_id)),
            "PRESMOKE_MAKE_JOBS": make_jobs,
            "PRESMOKE_HOST": host.name,
            **self._backend.stage_variables,
            "PRESMOKE_PID": str(os.getpid()),
        }

    def avoid_card(self, card: int) -> None:
        """Show the card to no stage that holds no card, unless it is the last one."""
        self._usable_cards = [other for other in self._usable_cards if other != card] or [card]

    def avoid_torch_cache(self, cache: str) -> None:
        """Give an empty cache to the stages that would use this one."""
        replaced = [old for old, new in self._torch_caches.items() if str(new) == cache]
        self._torch_caches.update(dict.fromkeys([cache, *replaced], self.temp_dirs.new_path()))

    def stacks_file(self, attempt: Workspace) -> str:
        return f"{self.temp_dirs.of_case(attempt.case.key)}.stacks"

    def progress_file(self, attempt: Workspace) -> str:
        """Where a pytest that a stage starts notes its tests."""
        return f"{self.temp_dirs.of_case(attempt.case.key)}.progress"

    def take_exports(self, setup: Workspace) -> str | None:
        """Read what the set-up has written to PRESMOKE_ENV. Returns what is wrong with that."""
        try:
            self._exports[setup.case.id] = _read_exports(self._exports_file(setup), setup.case.id)
        except PresmokeError as error:
            return str(error)
        return None

    def _exports_file(self, setup: Workspace) -> Path:
        """The file lies in the attempt's TMPDIR, so that a retry finds it as the build left it."""
        return self.temp_dirs.of_case(setup.case.key) / ".presmoke-env"

    def variables(
        self, attempt: Workspace, cards: Sequence[int] = (), ports: Mapping[str, str] = {}
    ) -> dict[str, str]:
        case = attempt.case
        exports = [self._exports.get(name, {}) for name in (*case.setups, case.id)]
        variables = {
            **self._common,
            **({"PATH": self._runners_path} if case.is_runner else {}),
            **{name: value for each in exports for name, value in each.items()},
            **self._card_variables(cards or self._usable_cards[:1]),
            **case.matrix,
            _LOG_PATH: self.environ.get(_LOG_PATH) or str(attempt.runtime_log_dir),
            "TMPDIR": self.environ.get("TMPDIR") or str(self.temp_dirs.of_case(case.key)),
            "PRESMOKE_MODE": case.mode,
            "PRESMOKE_CASE": case.id,
            "PRESMOKE_ATTEMPT": str(attempt.number),
            "PRESMOKE_LEASED_CARDS": ",".join(map(str, cards)),
            "PRESMOKE_ARTIFACT_DIR": str(attempt.artifact_dir),
            "PRESMOKE_JUNIT": str(attempt.junit),
            "PRESMOKE_PROGRESS": self.progress_file(attempt),
            "PRESMOKE_PROFILE_DIR": str(attempt.profile_dir),
        }
        if case.has_build_dir:
            variables["BUILD_DIR"] = str(attempt.build_dir)
        if case.is_setup:
            variables["PRESMOKE_ENV"] = str(self._exports_file(attempt))
        if case.item is not None:
            variables["PRESMOKE_ITEM"] = case.item
        variables.update({name: port for name, port in ports.items() if not variables.get(name)})
        own = {name: _expand_braces(value, variables) for name, value in case.env.items()}
        variables.update(own, **case.matrix)
        variables.update(hook_variables(variables, self.stacks_file(attempt)))
        if cache := self._torch_caches.get(torch_cache(variables)):
            variables[_TORCH_CACHE] = str(cache)
        variables["PRESMOKE_ASCEND_LOG_ROOT"] = variables[_LOG_PATH]
        return variables

    def _card_variables(self, ids: Sequence[int]) -> dict[str, str]:
        cards = [self._cards.get(each) or Card(id=each) for each in ids]
        return self._backend.device_variables(cards)


def torch_cache(variables: Mapping[str, str]) -> str:
    """The directory in which torch keeps the extensions that it has compiled."""
    caches = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME', '')}/.cache"
    return variables.get(_TORCH_CACHE) or f"{caches}/torch_extensions"


def _with_cmake_wrapper(path: str) -> str:
    """The PATH for `run.sh` cases: asc-devkit's define a cmake function that replaces ours."""
    return f"{Path(__file__).with_name('bin')}:{path}" if shutil.which("cmake", path=path) else path


def _read_exports(path: Path, setup: str) -> dict[str, str]:
    """Raises PresmokeError, which never quotes a line, since a value may be secret."""
    origin, variables = f'set-up "{setup}": PRESMOKE_ENV', {}
    try:
        lines = read_text(path, limit=MAX_EXPORTS_BYTES).split("\n") if path.exists() else []
    except PresmokeError as error:
        raise PresmokeError(str(error).replace(str(path), origin)) from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if (match := _EXPORT.fullmatch(line)) is None:
            raise PresmokeError(f"{origin}: line {number}: expected NAME=value")
        if match["name"] in HARDWARE.variables.set_by_the_lease:
            cause = f"presmoke sets {match['name']} to the leased cards"
            raise PresmokeError(f"{origin}: line {number}: {cause}")
        variables[match["name"]] = match["value"].strip()
    return variables


def _expand_braces(value: str, variables: Mapping[str, str]) -> str:
    """Expand only `${NAME}`, so that any other dollar sign stays text."""
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], ""), value)


def _state_dir(given: Path | None, run_dir: Path, run_id: str) -> Path:
    """An empty PRESMOKE_STATE_DIR. What is in the user's directory is not ours to delete."""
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
