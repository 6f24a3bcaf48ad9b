"""What an analysis has to say about its own input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from presmoke.util.errors import PresmokeError


class ReadingNotes:
    """A gap makes the result incomplete. A warning does not, and a remark is plain information."""

    def __init__(self) -> None:
        self.gaps: list[str] = []
        self.warnings: list[str] = []
        self.remarks: list[str] = []

    @contextmanager
    def gap_on_error(self, subject: str = "") -> Iterator[None]:
        """Let the analysis go on without the part that cannot be read."""
        try:
            yield
        except PresmokeError as error:
            self._add_gap(subject, str(error))
        except OSError as error:
            self._add_gap(subject, f"{error.filename}: {error.strerror}")

    def update(self, other: "ReadingNotes") -> None:
        self.gaps += [gap for gap in other.gaps if gap not in self.gaps]
        self.warnings += other.warnings
        self.remarks += other.remarks

    def _add_gap(self, subject: str, cause: str) -> None:
        message = f"{subject}: {cause}" if subject else cause
        if message not in self.gaps:
            self.gaps.append(message)


def rank_ranges(ranks: Iterable[int]) -> str:
    """Such as `0-3, 6, 7`."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    return ", ".join(parts)


def name_ranks(ranks: Iterable[int]) -> str:
    listed = list(ranks)
    return f"rank{'s' if len(listed) > 1 else ''} {rank_ranges(listed)}"
