"""Read what a test's marks ask for: its cards, its chip, its group and its skips."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import pytest

from presmoke.pytest_plugin.lease import NpuLease
from presmoke.util.errors import did_you_mean

_AS_WRITTEN = pytest.StashKey[tuple[str, bool]]()
_FLAGS = ("provokes_error", "exclusive")


def note_as_written(item: pytest.Item) -> None:
    """Keep its node id and whether it has a `skip` mark, before any plugin changes them.

    A skip that a conftest.py adds for want of a device is not one that the test declares.
    """
    item.stash[_AS_WRITTEN] = item.nodeid, any(item.iter_markers("skip"))


def cards_or_skip(
    item: pytest.Item, lease: NpuLease, pool_size: int, known_archs: Sequence[str]
) -> int:
    """The cards that `@pytest.mark.npu` asks for. A test that cannot run here gets a skip mark."""
    most = 1
    for mark in item.iter_markers("npu"):
        archs, cards = _arguments(mark, f"{item.nodeid}: @pytest.mark.npu", lease, known_archs)
        most = max(most, cards)
        if lease.arch not in archs:
            reason = f"needs {' or '.join(archs)}, and this card is {lease.arch}"
        elif cards > pool_size:
            reason = f"needs {cards} cards, and this run has {pool_size}"
        else:
            continue
        item.add_marker(pytest.mark.skip(reason=reason))
        return 1
    return most


def describe(
    items: Sequence[pytest.Item], cards: Sequence[int], dist: str
) -> list[tuple[object, ...]]:
    """The fields of each `CollectedTest`. A group gets the cards of its largest test."""
    groups = [_group(item, dist) for item in items]
    largest: dict[str | None, int] = defaultdict(int)
    for group, count in zip(groups, cards, strict=True):
        largest[group] = max(largest[group], count)
    return [
        (
            item.nodeid,
            group,
            count if group is None else largest[group],
            "npu" in getattr(item, "fixturenames", ()) or any(item.iter_markers("npu")),
            any(item.iter_markers("skip")),
            _has_true_skipif(item),
            *(any(m.kwargs.get(flag) for m in item.iter_markers("npu")) for flag in _FLAGS),
            *_purpose_and_argument(item),
        )
        for item, group, count in zip(items, groups, cards, strict=True)
    ]


def _purpose_and_argument(item: pytest.Item) -> tuple[bool, str]:
    """Whether it is meant to run on a card, and the argument that selects it."""
    nodeid, is_skipped = item.stash.get(_AS_WRITTEN, (item.nodeid, False))
    path = _relative(item.path, item.config.invocation_params.dir)
    is_dry = item.config.getoption("setuponly", False)
    return not (is_skipped or is_dry), path + "".join(nodeid.partition("::")[1:])


_relative = cache(os.path.relpath)


def _group(item: pytest.Item, dist: str) -> str | None:
    """Tests of one group run on one worker, in order."""
    if dist == "loadfile":
        return item.nodeid.partition("::")[0]
    if dist == "loadscope":
        return item.parent.nodeid if item.parent else None
    marks = item.iter_markers("xdist_group") if dist == "loadgroup" else ()
    names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
    return "_".join(sorted(names)) or None


def _has_true_skipif(item: pytest.Item) -> bool:
    """pytest's or unittest's. A condition that is no bool counts as a skip while the test runs."""
    marks = item.iter_markers("skipif")
    conditions = [c for mark in marks for c in (*mark.args, mark.kwargs.get("condition"))]
    for owner in (getattr(item, "cls", None), getattr(item, "function", None)):
        conditions.append(getattr(owner, "__unittest_skip__", False))
    return any(condition is True for condition in conditions)


def _arguments(
    mark: pytest.Mark, where: str, lease: NpuLease, known: Sequence[str]
) -> tuple[list[str], int]:
    """A mistake is refused, or it would skip the test for ever."""
    if mark.args or mark.kwargs.keys() - {"arch", "cards", *_FLAGS}:
        keywords = "arch, cards, exclusive and provokes_error"
        raise pytest.UsageError(f"{where} takes only the keywords {keywords}")
    for flag in _FLAGS:
        if not isinstance(value := mark.kwargs.get(flag, False), bool):
            raise pytest.UsageError(f"{where}: {flag}={value!r} is not True or False")
    given, cards = mark.kwargs.get("arch", lease.arch), mark.kwargs.get("cards", 1)
    if not isinstance(cards, int) or cards < 1:
        raise pytest.UsageError(f"{where}: cards={cards!r} is not a number from 1 up")
    is_many = isinstance(given, (list, tuple, set, frozenset)) and given
    archs = sorted(str(arch).lower() for arch in (given if is_many else [given]))
    for arch in archs:
        if arch not in (*known, lease.arch):
            hint = did_you_mean(arch, known) or f" (known: {', '.join(known)})"
            raise pytest.UsageError(f'{where}: unknown arch "{arch}"{hint}')
    return archs, int(cards)
