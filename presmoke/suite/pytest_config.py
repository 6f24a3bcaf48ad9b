"""Read where a project's pytest configuration says that its tests are."""

import configparser
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from presmoke.settings.toml import MAX_TOML_BYTES, read_toml
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

# In the order in which pytest tries them.
_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


class PytestConfig(NamedTuple):
    """pytest's options of these names, with its defaults."""

    testpaths: tuple[str, ...] = ()
    python_files: tuple[str, ...] = ("test_*.py", "*_test.py")
    norecursedirs: tuple[str, ...] = (
        *("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"),
    )


def read_pytest_config(root: Path) -> PytestConfig:
    for name in _FILES:
        if os.path.isfile(root / name):
            options = _options(root / name)
            if options is not None or "pytest" in name:
                known = {k: v for k, v in (options or {}).items() if k in PytestConfig._fields}
                return PytestConfig(**{k: _words(v, root / name) for k, v in known.items()})
    return PytestConfig()


def _options(file: Path) -> dict[str, Any] | None:
    if file.suffix == ".toml":
        table = read_toml(file)
        options = (table.get("tool", {}) if file.name == "pyproject.toml" else table).get("pytest")
        return options.get("ini_options", options) if isinstance(options, dict) else None
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(file, limit=MAX_TOML_BYTES))
    except configparser.Error as error:
        raise PresmokeError(f"{file}: {error}") from None
    section = "tool:pytest" if file.suffix == ".cfg" else "pytest"
    return dict(parser[section]) if section in parser else None


def _words(value: object, file: Path) -> tuple[str, ...]:
    try:
        return tuple(map(str, value) if isinstance(value, list) else shlex.split(str(value)))
    except ValueError as error:
        raise PresmokeError(f"{file}: {value!r}: {error}") from None
