"""Schedule files: one case id to a line, in the order in which to build."""

import re
from collections.abc import Sequence
from pathlib import Path

from presmoke.model.case import Case
from presmoke.settings.table import Settings
from presmoke.suite.select import Selected
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text, write_atomically
from presmoke.util.text import abridged

MAX_SCHEDULE_BYTES = 64 * 2**20
_COMMENT = re.compile(r"(?:^|\s)#.*")


def schedule_path(settings: Settings) -> Path | None:
    """The file that applies to this run, if any."""
    if settings.schedule == "default":
        return None
    if settings.schedule_file is not None:
        return settings.schedule_file
    if "npu" not in settings.modes:
        return None
    path = settings.project_root / f"scripts/presmoke/schedules/{settings.arch}_npu.txt"
    return path if path.exists() else None


def order_by_file(selected: Selected, path: Path, settings: Settings) -> list[Case]:
    """Unlisted cases go last."""
    lines = read_text(path, limit=MAX_SCHEDULE_BYTES).split("\n")
    entries = [(number, _COMMENT.sub("", line).strip()) for number, line in enumerate(lines, 1)]
    entries = [(number, case_id) for number, case_id in entries if case_id]
    if settings.strict_schedule and not settings.selection_flags:
        modes = settings.modes if settings.schedule_file else ("npu",)
        _check_strictly(path, entries, {key.id for key in selected.everything if key.mode in modes})
    position = {case_id: number for number, case_id in reversed(entries)}
    return sorted(selected.cases, key=lambda case: position.get(case.id, len(lines) + 1))


def _check_strictly(path: Path, entries: Sequence[tuple[int, str]], planned: set[str]) -> None:
    seen: set[str] = set()
    problems = []
    for number, case_id in entries:
        if case_id not in planned:
            problems.append(f"line {number}: {case_id} is stale")
        elif case_id in seen:
            problems.append(f"line {number}: {case_id} is repeated")
        seen.add(case_id)
    problems += [f"{case_id} is missing" for case_id in sorted(planned - seen)]
    if problems:
        raise PresmokeError(f"{path}: {'; '.join(abridged(problems, 10))}")


def export_schedule(cases: Sequence[Case], path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "".join(dict.fromkeys(f"{case.id}\n" for case in cases)))
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None
