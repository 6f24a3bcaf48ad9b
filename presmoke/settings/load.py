"""Flag beats variable beats `presmoke.toml` beats preset beats default."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from presmoke.errors import PresmokeError, did_you_mean
from presmoke.settings.table import OPTIONS, Override, Settings
from presmoke.settings.toml import read_toml

CONFIG_FILE = "presmoke.toml"
CASES_DIR = "cases"
RUNNERS_DIR = "scripts/presmoke/cases"
ASC_DEVKIT_PRESET = Path(__file__).with_name("asc_devkit.toml")


class Given(NamedTuple):
    """A value as it was written, and the directory that a relative path in it starts from."""

    name: str
    raw: object
    source: str
    base: Path


def has_asc_devkit_layout(root: Path) -> bool:
    """Such a project gets the preset, and its cases take their headers from the installed CANN."""
    return (root / RUNNERS_DIR).is_dir()


def load_settings(
    flags: Mapping[str, object], environ: Mapping[str, str], home: str | None = None
) -> Settings:
    """`home` is the project to fall back on when the current directory is none."""
    given = [*_from_variables(environ), *_from_flags(flags)]
    root = _project_root(given, home)
    files = [ASC_DEVKIT_PRESET] if has_asc_devkit_layout(root) else []
    if os.path.lexists(root / CONFIG_FILE):
        files.append(root / CONFIG_FILE)

    overrides: list[Override] = []
    configured: list[Given] = []
    for file in files:
        config = read_toml(file)
        tables = _tables(file, "override", config.pop("override", []))
        overrides += (Override(*table, file == ASC_DEVKIT_PRESET) for table in tables)
        config.pop("suite", None)
        configured += _from_config(file, config, root)

    winners = {item.name: item for item in [*configured, *given]}
    values = {name: _parse(item) for name, item in winners.items()}
    sources = {name: item.source for name, item in winners.items()}
    return Settings({**values, "project_root": root}, sources, tuple(overrides))


def _from_flags(flags: Mapping[str, object]) -> Iterator[Given]:
    for name, option in OPTIONS.items():
        if flags.get(name) is not None:
            yield Given(name, flags[name], option.flag, Path())


def _from_variables(environ: Mapping[str, str]) -> Iterator[Given]:
    for name, option in OPTIONS.items():
        for variable in reversed(option.variables):
            if value := environ.get(variable, "").strip():
                yield Given(name, value, variable, Path())


def _from_config(file: Path, config: Mapping[str, object], root: Path) -> Iterator[Given]:
    for key, value in config.items():
        if key == "project_root":
            raise PresmokeError(f"{file}: project_root cannot be set from inside the project")
        if key not in OPTIONS:
            raise PresmokeError(f'{file}: unknown key "{key}"{_key_meant(key)}')
        yield Given(key, value, f"{file}: {key}", root)


def _key_meant(key: str) -> str:
    """The nearest key to `no_deps` would be the one that says the opposite."""
    flag = "--" + key.replace("_", "-")
    for name, option in OPTIONS.items():
        if flag in option.off_flags:
            return f" (write {name} = false)"
        if flag in option.aliases or key in option.variables:
            return f' (did you mean "{name}"?)'
    return did_you_mean(key, [*OPTIONS, "override", "suite"])


def suite_tables(root: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each `[[suite]]` of the project, after the name that messages give it."""
    file = root / CONFIG_FILE
    return _tables(file, "suite", read_toml(file).get("suite", [])) if file.exists() else []


def _tables(file: Path, key: str, tables: object) -> list[tuple[str, dict[str, Any]]]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise PresmokeError(f"{file}: write each {key} as [[{key}]], with two brackets")
    return [(f"{file}: {key} {number}", table) for number, table in enumerate(tables, 1)]


def _parse(item: Given) -> object:
    try:
        value = OPTIONS[item.name].parse(item.raw)
    except ValueError as error:
        raise PresmokeError(f"{item.source}: {item.raw!r} is not valid: {error}") from None
    return Path(os.path.abspath(item.base / value)) if isinstance(value, Path) else value


def _project_root(given: list[Given], home: str | None) -> Path:
    for item in reversed(given):
        if item.name == "project_root":
            root = Path(str(_parse(item)))
            if not root.is_dir():
                raise PresmokeError(f"{item.source}: {root} is not a directory")
            return root
    here = Path.cwd()
    is_project = any((here / name).exists() for name in (CONFIG_FILE, CASES_DIR, RUNNERS_DIR))
    return here if is_project or home is None else Path(home)
