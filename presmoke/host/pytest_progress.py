"""Read what a stage's pytest noted as it went, for the sessions that do not reach their end."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class _Line(Struct):
    """As the plugin in keeper/python_hook/for_pytest writes it."""

    test: str
    failure: str | None = None
    detail: str = ""
    has_ended: bool = False
    exit: str | None = None


def _lines(progress: Path) -> Iterator[_Line]:
    with suppress(OSError), progress.open("rb") as file:
        for text in file:
            with suppress(msgspec.DecodeError):  # The session was ended in the middle of it.
                yield msgspec.json.decode(text, type=_Line)


def early_exit(progress: Path) -> str | None:
    """The message of the `pytest.exit` that cut a session short, if one did."""
    return next((line.exit for line in _lines(progress) if line.exit is not None), None)


def write_junit(progress: Path, junit: Path) -> str | None:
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
