"""Flag beats variable beats `presmoke.toml` beats preset beats default."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from presmoke.settings.table import OPTIONS, Settings, Table
from presmoke.settings.toml import read_toml
from presmoke.util.errors import PresmokeError, did_you_mean

CONFIG_FILE = "presmoke.toml"
CASES_DIR = "cases"
RUNNERS_DIR = "scripts/presmoke/cases"
TABLE_KINDS = ("override", "suite", "setup")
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
    """`home` is the project to fall back on when the current directory lies in none."""
    given = [*_from_variables(environ), *_from_flags(flags)]
    latest = {item.name: item for item in given}
    second = Path(str(_parse(latest["config"]))) if "config" in latest else None
    root = _project_root(latest.get("project_root"), None if second else home)
    files = [ASC_DEVKIT_PRESET] if has_asc_devkit_layout(root) else []
    if os.path.lexists(root / CONFIG_FILE):
        files.append(root / CONFIG_FILE)
    if second and os.path.realpath(second) not in map(os.path.realpath, files):
        files.append(second)

    tables: list[Table] = []
    configured: list[Given] = []
    for file in files:
        config = read_toml(file)
        for kind in TABLE_KINDS:
            tables += _tables(file, kind, config.pop(kind, []))
        configured += _from_config(file, config, root)

    winners = {item.name: item for item in [*configured, *given]}
    values = {name: _parse(item) for name, item in winners.items()}
    sources = {name: item.source for name, item in winners.items()}
    return Settings({**values, "project_root": root}, sources, tuple(tables))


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
        if key in ("project_root", "config"):
            raise PresmokeError(f"{file}: {key} cannot be set from inside the project")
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
    return did_you_mean(key, [*OPTIONS, *TABLE_KINDS])


def _tables(file: Path, kind: str, tables: object) -> Iterator[Table]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise PresmokeError(f"{file}: write each {kind} as [[{kind}]], with two brackets")
    for number, keys in enumerate(tables, 1):
        yield Table(kind, f"{file}: {kind} {number}", keys, file == ASC_DEVKIT_PRESET)


def _parse(item: Given) -> object:
    try:
        value = OPTIONS[item.name].parse(item.raw)
    except ValueError as error:
        raise PresmokeError(f"{item.source}: {item.raw!r} is not valid: {error}") from None
    return Path(os.path.abspath(item.base / value)) if isinstance(value, Path) else value


def _project_root(named: Given | None, home: str | None) -> Path:
    if named:
        root = Path(str(_parse(named)))
        if not root.is_dir():
            raise PresmokeError(f"{named.source}: {root} is not a directory")
        return root
    here = Path.cwd()
    for directory in (here, *here.parents):
        if directory != here and directory.stat().st_mode & stat.S_ISVTX:
            break  # Anybody may have left a presmoke.toml in /tmp.
        if is_project(directory):
            return directory
        if os.path.isdir(directory / ".git"):
            # In somebody's repository, a pass of the cases in `home` would be taken for its own.
            return Path(home) if home and Path(home).is_relative_to(directory) else here
    return Path(home or here)


def is_project(directory: Path) -> bool:
    """The `cases` of asc-devkit's scripts/presmoke belong to the project two levels up."""
    holds_runners = (directory / CASES_DIR).match(RUNNERS_DIR)
    names = (CONFIG_FILE, CASES_DIR, RUNNERS_DIR)
    return not holds_runners and any(os.path.exists(directory / name) for name in names)
