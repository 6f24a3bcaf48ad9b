"""Optional dependencies, which a checkout installs when they are first needed."""

import importlib
import importlib.util
import shlex
import sys
from pathlib import Path
from typing import Literal

from presmoke.util.errors import PresmokeError

Extra = Literal["upload", "otlp", "cluster"]

MODULES: dict[Extra, tuple[str, ...]] = {
    "upload": ("obstore",),
    "otlp": ("opentelemetry.proto",),
    "cluster": ("distributed", "cryptography"),
}


def require(name: Extra) -> None:
    """Make the modules of an extra importable, or raise an error that says how to."""
    if _is_installed(name):
        return

    from presmoke.bootstrap import installer

    prefix = Path(sys.prefix)
    if not installer.is_managed(prefix):
        command = shlex.join([sys.executable, "-m", "pip", "install", f"presmoke[{name}]"])
        raise PresmokeError(f'this needs the "{name}" extra; install it with: {command}')
    with installer.locked(prefix) as venv:
        importlib.invalidate_caches()
        if not _is_installed(name):
            installer.say(f'installing the "{name}" extra into {prefix}; later starts skip this')
            _unfinished(name).touch()
            venv.install(name)
            _unfinished(name).unlink()
            importlib.invalidate_caches()


def _is_installed(name: Extra) -> bool:
    try:
        found = all(importlib.util.find_spec(module) for module in MODULES[name])
    except ModuleNotFoundError:  # The parent of a dotted name is missing.
        return False
    return found and not _unfinished(name).exists()


def _unfinished(name: Extra) -> Path:
    """Exists from the start of an install to its end, since half a package can be found too."""
    return Path(sys.prefix, f"presmoke.{name}.unfinished")
