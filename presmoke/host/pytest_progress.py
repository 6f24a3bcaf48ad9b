"""Write the JUnit file of a pytest session that was ended after a test had failed."""

import re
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


def write_junit(progress: Path, junit: Path) -> str | None:
    """Returns the test that was still running, which may be empty. None if no test had failed."""
    from xml.etree import ElementTree

    running: dict[str, None] = {}
    suite = ElementTree.Element("testsuite", name="pytest")
    with progress.open("rb") as file:
        for text in file:
            try:
                line = msgspec.json.decode(text, type=_Line)
            except msgspec.DecodeError:
                continue  # The session was ended in the middle of it.
            if line.failure is not None:
                name, message, detail = (
                    _NOT_IN_XML.sub("?", each) for each in (line.test, line.failure, line.detail)
                )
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
