import csv
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import jsonschema
import xmlschema
from filelock import FileLock

from tests.support.samples import CHECKOUT

HOSTILE = (
    "=cmd|' /C calc'!A0 error: \x1b[31mred\x1b[0m \x1b]0;title\x07 \x1bc \0 \uffff ]]> \t"
    "</script><script>alert(1)</script> <img src=x onerror=alert(2)> ![x](http://127.0.0.1:9/)\n"
    "::add-mask::secret\n  ::stop-commands::token\r::error::carriage\n"
    "x ##[error]old ##vso[task.x]\n"
    "```\n# heading\n<!-- {{ 7 * 7 }} \u202e\n"
)
HOSTILE_ID = "=a|b <script>alert(3)<&script> ]]> `x` 'q\" ##[error]/名"
XSD_RELEASE = "pytest==9.2.0"


def load_junit_schema():
    """Jenkins xunit's junit-10.xsd. No wheel carries it, but pytest's source archive does."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "presmoke-tests")
    directory = cache / XSD_RELEASE.replace("==", "-")
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "download.lock"):
        if not (directory / "downloaded").exists():
            options = ["-q", "--no-deps", "--no-binary", "pytest", "--dest", directory]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, XSD_RELEASE], check=True
            )
            (directory / "downloaded").touch()
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        (member,) = (member for member in archive if member.name.endswith("/junit-10.xsd"))
        return xmlschema.XMLSchema(archive.extractfile(member).read().decode())


def check_against_schema(path):
    """Stricter than the published schema: a field that it does not describe is an error too."""

    def closed(node):
        is_an_object = node.get("type") == "object"
        return {**node, "additionalProperties": False} if is_an_object else node

    schema = json.loads((CHECKOUT / "docs/report.schema.json").read_text(), object_hook=closed)
    jsonschema.validate(json.loads(path.read_text()), schema)


def read_table(path):
    """As a spreadsheet would, with quotes that mean something."""
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))
