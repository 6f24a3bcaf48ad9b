"""The one exception that users see."""

from collections.abc import Iterable


class PresmokeError(Exception):
    """A problem that the user can fix: printed as `error: <message>`, never as a traceback."""

    prefix = "error"


def closest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` most likely misspells."""
    import difflib

    matches = difflib.get_close_matches(word, list(candidates), n=1)
    return matches[0] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no candidate is near."""
    match = closest(word, candidates)
    return f' (did you mean "{match}"?)' if match else ""
