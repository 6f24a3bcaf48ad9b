"""Parsers for option values. Each takes text or a TOML value, and raises ValueError."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from presmoke.model.card import CardChoice
from presmoke.model.case import MODES
from presmoke.model.plan import Shard
from presmoke.util.errors import did_you_mean

MAX_CARD_ID = 65535
MAX_CARDS = 1024
MAX_SECONDS = 10**9


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("expected text")
    return str(value).strip()


def lower_text(value: object) -> str:
    return text(value).lower()


def arch(value: object) -> str:
    if not re.fullmatch(r"[\w.+-]{1,64}", lower_text(value)):
        raise ValueError("expected one architecture, such as dav-2201")
    return lower_text(value)


def path(value: object) -> Path:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected a path")
    return Path(os.path.expanduser(value))


def path_or_stdin(value: object) -> Path | str:
    return "-" if value == "-" else path(value)


def texts(value: object) -> tuple[str, ...]:
    """Items that may hold commas and spaces, as case ids do."""
    items = tuple(text(item) for item in (value if isinstance(value, list) else [value]))
    if "" in items:
        raise ValueError("expected text that is not empty")
    return items


def words(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    found = (word for item in items for word in re.split(r"[,\s]+", text(item)))
    return tuple(dict.fromkeys(filter(None, found)))


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false (or 1 or 0)")
    return word in ("1", "true", "yes", "on")


def seconds(value: object) -> float:
    try:
        number = float(text(value))
    except ValueError:
        number = math.nan
    if not 0 < number <= MAX_SECONDS:
        raise ValueError(f"expected a number of seconds above 0 and up to {MAX_SECONDS}")
    return number


def at_least(minimum: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()) or int(str(value)) < minimum:
            raise ValueError(f"expected a whole number of at least {minimum}")
        return int(str(value))

    return parse


def count_or_auto(value: object) -> int | None:
    try:
        return None if lower_text(value) == "auto" else at_least(1)(value)
    except ValueError:
        raise ValueError("expected auto or a whole number of at least 1") from None


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = lower_text(value)
        if word not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}{did_you_mean(word, choices)}")
        return word

    return parse


def modes(value: object) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(map(one_of(*MODES), words(value))))
    if not found:
        raise ValueError(f"expected some of {', '.join(MODES)}")
    return found


def runner_mode(value: object) -> str:
    if lower_text(value) == "readme":
        raise ValueError("the readme mode was withdrawn upstream; use case-runner")
    return one_of("case-runner")(value)


def schedule(value: object) -> str:
    from_history = ("build-desc", "frontload-build-desc", "npu-idle-min")
    name = one_of("auto", "fixed", "default", *from_history)(value)
    return "auto" if name in from_history else name


def card_ids(value: object) -> tuple[int, ...]:
    ids: dict[int, None] = {}
    for word in words(value):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", word)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_CARD_ID:
            raise ValueError(f'"{word}" is neither a card id nor a range such as 0-3')
        ids.update(dict.fromkeys(range(int(match[1]), int(match[2] or match[1]) + 1)))
    if not 0 < len(ids) <= MAX_CARDS:
        raise ValueError(f"expected 1 to {MAX_CARDS} card ids, such as 0-3,6")
    return tuple(ids)


def cards(value: object) -> CardChoice:
    word = "" if isinstance(value, list) else lower_text(value)
    if word == "auto":
        return CardChoice()
    if not word.startswith("virtual"):
        return CardChoice(ids=tuple(sorted(card_ids(value))))
    match = re.fullmatch(r"virtual:\s*([0-9]{1,4})", word)
    if not match or not 0 < int(match[1]) <= MAX_CARDS:
        raise ValueError(f"expected virtual:N, with N from 1 to {MAX_CARDS}")
    return CardChoice(virtual=int(match[1]))


def price(value: object) -> float | dict[str, float]:
    return dict(_prices(value)) if isinstance(value, dict) else _amount(value)


def _prices(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Without quotes, TOML reads an instance type such as p4d.24xlarge as two nested keys."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _prices(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _amount(value)


def _amount(value: object) -> float:
    if isinstance(value, bool) or not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", str(value).strip()):
        raise ValueError("expected a number such as 12.5, or a table of them by instance type")
    return float(str(value))


def shard(value: object) -> Shard:
    match = re.fullmatch(r"([0-9]{1,4})\s*/\s*([0-9]{1,4})", text(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("expected K/N, with K from 1 to N")
    return Shard(int(match[1]), int(match[2]))
