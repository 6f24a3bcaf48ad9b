"""Read a stage's tests from its JUnit file, or from the notes of a pytest that was cut short."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.causes import inner_tests
from presmoke.keeper.secrets import Secrets, mask_file, mask_text
from presmoke.model.outcome import InnerTests

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class _Line(Struct):
    """One note, as the plugin in keeper/python_hook/for_pytest writes it."""

    test: str
    failure: str | None = None
    detail: str = ""
    has_ended: bool = False
    exit: str | None = None


def read_inner_tests(
    junit: Path, progress: Path, ended: float | None, secrets: Secrets
) -> InnerTests | None:
    """The stage's tests. What it wrote after presmoke began to end it, at `ended`, is no result."""
    unfinished, is_late = None, False
    with suppress(OSError):
        is_late = ended is not None and junit.stat().st_mtime > ended
    with suppress(OSError):
        if ended is not None and (is_late or not os.path.lexists(junit)):
            unfinished = _write_junit(progress, junit)
    said = _early_exit(progress)
    progress.unlink(missing_ok=True)
    with suppress(OSError):
        mask_file(junit, secrets)
    if unfinished is not None:
        return replace(inner_tests.summarise(junit), unfinished=mask_text(unfinished, secrets))
    tests = inner_tests.summarise(junit) if os.path.lexists(junit) and not is_late else None
    if said is None:
        return tests
    problem = mask_text(f"pytest.exit cut the session short: {said[:200]}", secrets)
    return replace(tests or InnerTests(), problem=problem)


def _lines(progress: Path) -> Iterator[_Line]:
    with suppress(OSError), progress.open("rb") as file:
        for text in file:
            with suppress(msgspec.DecodeError):  # The session was ended in the middle of it.
                yield msgspec.json.decode(text, type=_Line)


def _early_exit(progress: Path) -> str | None:
    """The message of the `pytest.exit` that cut a session short, if one did."""
    return next((line.exit for line in _lines(progress) if line.exit is not None), None)


def _write_junit(progress: Path, junit: Path) -> str | None:
    """Returns the test that was still running, which may be empty. None if no test had failed."""
    from xml.etree import ElementTree

    running: dict[str, None] = {}
    suite = ElementTree.Element("testsuite", name="pytest")
    for line in _lines(progress):
        if line.failure is not None:
            texts = line.test, line.failure, line.detail
            name, message, detail = (_NOT_IN_XML.sub("?", text) for text in texts)
            test = ElementTree.SubElement(suite, "testcase", name=name)
            ElementTree.SubElement(test, "failure", message=message).text = detail
        elif line.has_ended:
            running.pop(line.test, None)
        else:
            running[line.test] = None
    if not len(suite):
        return None
    ElementTree.ElementTree(suite).write(junit, encoding="utf-8")
    return next(iter(running), "")
