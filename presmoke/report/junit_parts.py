"""The pieces of JUnit files, and the limit on their size."""

from collections.abc import Iterable

from markupsafe import escape

from presmoke.util.text import one_line, printable, shorten

MAX_FILE_BYTES = 29_000_000
"""GitLab refuses a file of 30 MB."""
MAX_LINE_CHARS = 700
FAILURE_WEIGHT = 20
"""A failure gets this many times the room of another testcase."""
OPENING = '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
CLOSING = "</testsuites>\n"


class Room:
    """Shares bytes out among the parts of a file, by weight. What one leaves goes to the rest."""

    def __init__(self, spare_bytes: int, total_weight: int) -> None:
        self._spare, self._weight = spare_bytes, total_weight

    def fit(self, forms: Iterable[str], shortest: str, weight: int) -> str:
        """The first of `forms` that fits, or else `shortest`, which takes none of the room."""
        allowed = size(shortest) + self._spare * weight // self._weight
        chosen = next((form for form in forms if size(form) <= allowed), shortest)
        self._spare -= size(chosen) - size(shortest)
        self._weight -= weight
        return chosen


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def text(lines: list[str]) -> str:
    return str(escape(printable("\n".join([shorten(line, MAX_LINE_CHARS) for line in lines]))))


def attributes(**values: str) -> str:
    return "".join([f' {name}="{escape(one_line(value))}"' for name, value in values.items()])


def element(tag: str, content: str, /, **values: str) -> str:
    """A child of a testcase. `content` is XML already."""
    return f"      <{tag}{attributes(**values)}>{content}</{tag}>\n"


def testcase(classname: str, name: str, seconds: float, children: Iterable[str]) -> str:
    about = attributes(classname=classname, name=name, time=f"{seconds:.3f}")
    return f"    <testcase{about}>\n{''.join(children)}    </testcase>\n"


def run_error(message: str) -> str:
    """An error testcase for a red run in which no testcase failed, so that the file is red too."""
    message = shorten(message, MAX_LINE_CHARS)
    error = element("error", text([message]), message=message, type="PresmokeError")
    return testcase("presmoke", "presmoke.run", 0, [error])


def suite_opening(
    name: str, seconds: float, notes: Iterable[tuple[str, str]], **counts: int
) -> str:
    numbers = {key: str(number) for key, number in counts.items()}
    opening = f"  <testsuite{attributes(name=name, **numbers, time=f'{seconds:.3f}')}>\n"
    properties = "".join(
        element("property", "", name=kind, value=shorten(note, MAX_LINE_CHARS))
        for kind, note in notes
    )
    return opening + (properties and f"    <properties>\n{properties}    </properties>\n")
