"""The keys of `case.toml`, of a suite and of an override, and what each accepts."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from presmoke.accel.backends import HARDWARE
from presmoke.model.case import Stage
from presmoke.settings import values
from presmoke.settings.table import OPTIONS
from presmoke.util.errors import PresmokeError, did_you_mean

MAX_MATRIX_SIZE = 1024
MAX_KERNEL_US = values.MAX_SECONDS * 10**6


def string(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected a string that is not empty")
    return value


def _name(value: object) -> str:
    return string(value).strip()


def _strings(value: object) -> tuple[str, ...]:
    return tuple(map(string, value if isinstance(value, list) else [value]))


def names(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.strip() for item in _strings(value)))


def _archs(value: object) -> tuple[str, ...]:
    return tuple(arch.lower() for arch in values.words(value))


def _modes(value: object) -> tuple[str, ...]:
    return values.modes(value) if value != [] else ()


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _reason(value: object) -> str | None:
    if value is True:
        raise ValueError('give the reason, such as "needs a newer driver"')
    return None if value is False or value == "" else _name(value)


def _cards(value: object) -> int | str:
    """A number, or the name of the matrix variable that holds it."""
    if isinstance(value, str) and (variable := re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", value.strip())):
        return variable[1] or variable[2]
    try:
        return values.at_least(0)(value)
    except ValueError:
        raise ValueError('expected a whole number, or a matrix variable as "${NAME}"') from None


def _stages(value: object) -> tuple[Stage, ...]:
    chosen = set(map(values.one_of("build", "run", "verify"), values.words(value)))
    return tuple(stage for stage in Stage if stage.value in chosen)


def _patterns(value: object) -> tuple[str, ...]:
    for pattern in _strings(value):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return _strings(value)


def _variable_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("expected strings, numbers or booleans as values")
    return str(value)


def _variables(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError("expected a table, such as { NAME = ... }")
    for name in value:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f'"{name}" is not the name of a variable')
        if name in HARDWARE.variables.set_by_the_lease:
            raise ValueError(f"presmoke sets {name} to the leased cards; ask for them with `cards`")
    return value


def _env(value: object) -> dict[str, str]:
    return {name: _variable_value(item) for name, item in _variables(value).items()}


def _matrix(value: object) -> dict[str, tuple[str, ...]]:
    axes = {}
    for name, items in _variables(value).items():
        if not isinstance(items, list) or not items:
            raise ValueError(f"expected a list of values for {name}")
        axes[name] = tuple(map(_variable_value, items))
        if len(set(axes[name])) < len(items):
            raise ValueError(f"{name} has a value twice")
    size = math.prod(map(len, axes.values()))
    if size > MAX_MATRIX_SIZE:
        raise ValueError(f"it makes {size} cases, and the limit is {MAX_MATRIX_SIZE}")
    return axes


def _kernel_limits(value: object) -> dict[str, float]:
    if not isinstance(value, dict):
        raise ValueError('expected a table, such as { "add_*" = 20 }')
    for glob, limit in value.items():
        if type(limit) not in (int, float) or not 0 < limit <= MAX_KERNEL_US:
            raise ValueError(f'expected a number of microseconds above 0 for "{glob}"')
    return {_name(glob): float(limit) for glob, limit in value.items()}


KEYS: dict[str, Callable[[object], object]] = {
    "build": string,
    "run": string,
    "verify": string,
    "archs": _archs,
    "modes": _modes,
    "timeout": values.seconds,
    "build_timeout": values.seconds,
    "verify_timeout": values.seconds,
    "cards": _cards,
    "exclusive": _boolean,
    "card_stages": _stages,
    "needs": names,
    "after": names,
    "locks": names,
    "group": _name,
    "group_lock": _name,
    "requires": names,
    "expect": _patterns,
    "forbid": _patterns,
    "checked_stages": _stages,
    "provokes_error": _boolean,
    "rebuild_on_retry": _boolean,
    "profile": _boolean,
    "profile_paths": names,
    "max_kernel_us": _kernel_limits,
    "skip": _reason,
    "flaky": _reason,
    "xfail": _reason,
    "tags": values.words,
    "inputs": names,
    "env": _env,
    "matrix": _matrix,
}


def checked_keys(
    table: Mapping[str, object],
    origin: str,
    parsers: Mapping[str, Callable[[object], object]] = KEYS,
) -> dict[str, Any]:
    """The table with each value in its parsed form. `origin` is where errors point."""
    checked = {}
    for key, value in table.items():
        if key not in parsers:
            hint = did_you_mean(key, parsers)
            if key in OPTIONS and not hint:
                hint = "; it is a setting, and belongs in presmoke.toml above any [[table]]"
            raise PresmokeError(f'{origin}: unknown key "{key}"{hint}')
        try:
            checked[key] = parsers[key](value)
        except ValueError as error:
            raise PresmokeError(f"{origin}: {key}: {error}") from None
    return checked
