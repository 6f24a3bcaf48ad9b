"""Make and extend the virtual environment that presmoke manages, with the standard library alone.

A directory is ours when it holds the lock file, which comes first and is never removed. Whoever
changes the environment holds that lock, and so does every pip that it starts.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from presmoke.bootstrap import venvs
from presmoke.util.errors import PresmokeError

CHECKOUT = Path(venvs.CHECKOUT)
WHEELHOUSE = CHECKOUT / "wheelhouse"
LOCK = "presmoke.lock"

# These would send pip, or the build backend that it starts, somewhere outside the environment.
_MISLEADING = {"PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON"}


class Venv:
    """A managed environment whose lock is held."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        self._lock = lock
        self._python = [venvs.python_in(str(path)), "-I"]

    def rebuild(self, pins: str, stamp: bytes) -> None:
        """Start from nothing: what an interrupted pip leaves behind cannot be trusted."""
        # Resolved first, since this very process may have been started from the old environment.
        base_python = os.path.realpath(sys.executable)
        self._empty()
        if not self._run(base_python, "-I", "-m", "venv", "--without-pip", self.path):
            raise PresmokeError(f"{base_python} could not make a virtual environment; see above")
        self.install("build", pins, pip=_borrow_pip(base_python))
        if not self._pip_install("--no-index", "--no-build-isolation", "--editable", CHECKOUT):
            raise PresmokeError(f"pip could not install {CHECKOUT} into {self.path}; see above")
        self._spell_checkout_in_ascii()
        if os.access(CHECKOUT / "presmoke", os.W_OK):
            self._run(*self._python, "-m", "compileall", "-qq", CHECKOUT / "presmoke")
        (self.path / venvs.STAMP).write_bytes(stamp)

    def install(self, *pins: str, pip: Path | None = None) -> None:
        """Install whole files of pins, over anything that an earlier try left."""
        # The tests import a small part of what they install, and compiling it all takes a minute.
        options = ["--ignore-installed", "--no-compile" if "dev" in pins else "--compile"]
        options += [f"--requirement={Path(venvs.PINS, name)}.txt" for name in pins]
        if WHEELHOUSE.is_dir():
            options += ["--no-index", f"--find-links={WHEELHOUSE.as_uri()}"]
        if not self._pip_install(*options, pip=pip):
            advice = (
                f"It looked in {WHEELHOUSE} and used no index: fill that again"
                if WHEELHOUSE.is_dir()
                else f"On a host without internet, put the wheels in {WHEELHOUSE}"
            )
            raise PresmokeError(
                f"pip could not install the {pins[-1]} dependencies; see above. {advice}, as "
                f'"Hosts without internet" in {CHECKOUT}/docs/install.md describes'
            )

    def _empty(self) -> None:
        (self.path / venvs.STAMP).unlink(missing_ok=True)
        for entry in self.path.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != LOCK:
                entry.unlink()

    def _spell_checkout_in_ascii(self) -> None:
        """Python reads .pth files in the locale's encoding: under LC_ALL=C, Chinese is fatal."""
        if not str(CHECKOUT).isascii():
            line = f"import os, sys; sys.path.append(os.fsdecode({bytes(CHECKOUT)!r}))\n"
            for file in self.path.glob("lib/*/site-packages/*presmoke*.pth"):
                file.write_text(line)

    def _pip_install(self, *arguments: str | Path, pip: Path | None = None) -> bool:
        program = [str(pip)] if pip else ["-m", "pip"]
        options = ["--quiet", "--no-deps", "--no-user", "--no-input", "--disable-pip-version-check"]
        return self._run(*self._python, *program, "install", *options, *arguments)

    def _run(self, *command: str | Path) -> bool:
        finished = subprocess.run(
            command,
            env={name: value for name, value in os.environ.items() if name not in _MISLEADING},
            stdin=subprocess.DEVNULL,
            stdout=2,  # Standard output belongs to the command, as in `list --json`.
            pass_fds=[self._lock],
        )
        return finished.returncode == 0


@contextmanager
def locked(path: Path) -> Iterator[Venv]:
    try:
        with (path / LOCK).open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"waiting for another process that is setting up {path}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield Venv(path, lock.fileno())
    except OSError as error:
        raise PresmokeError(f"cannot set up {path}: {error}") from None


def is_managed(path: Path) -> bool:
    return (path / LOCK).is_file()


def say(message: str) -> None:
    print(f"presmoke: {message}", file=sys.stderr, flush=True)


def set_up_or_exit(locations: list[str], pins: str, stamp: bytes) -> str:
    """Bring the first usable location up to date. This runs before the command line is there."""
    # As an exception, a signal takes the running pip with it. One that is ignored stays so.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        with locked(_choose(locations)) as venv:
            if not venvs.is_ready(str(venv.path), stamp):
                verb = "updating" if (venv.path / venvs.STAMP).exists() else "setting up"
                say(f"{verb} {venv.path} with the pinned dependencies; later starts skip this")
                venv.rebuild(pins, stamp)
            return str(venv.path)
    except PresmokeError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def _choose(locations: list[str]) -> Path:
    for location in map(Path, locations):
        obstacle = _obstacle(location)
        if obstacle is None:
            return location
        say(f"cannot use {location}: {obstacle}")
    raise PresmokeError(
        "no directory for a virtual environment; set XDG_CACHE_HOME to a writable one"
    )


def _obstacle(location: Path) -> str | None:
    if os.pathsep in str(location):
        return f'Python refuses a "{os.pathsep}" in the path of a virtual environment'
    try:
        location.mkdir(parents=True, exist_ok=True)
        entries = os.listdir(location)
    except OSError as error:
        return error.strerror
    if entries and LOCK not in entries:
        return "presmoke did not make it, and leaves it alone"
    return None if os.access(location, os.W_OK) else "it is read-only"


def _borrow_pip(base_python: str) -> Path:
    """Any pip, to install the pinned one. Debian and Ubuntu ship Python without ensurepip."""
    folders = [
        Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
        Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"),
        WHEELHOUSE,
    ]
    for folder in folders:
        for wheel in folder.glob("pip-*.whl"):
            return wheel / "pip"
    ask = [base_python, "-E", "-c", "import pip; print(pip.__path__[0])"]
    if installed := subprocess.run(ask, cwd="/", capture_output=True).stdout.strip():
        return Path(os.fsdecode(installed))
    raise PresmokeError(
        f"{base_python} has neither ensurepip nor pip. Install one (Debian and Ubuntu: apt install "
        f"python3-venv), or make a wheelhouse as {CHECKOUT}/docs/install.md describes"
    )
