"""A pytest suite in a project, and a view of the sessions that real pytest processes make of it."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tests.support.project import PATIENCE_S

PRELUDE = """
import ctypes, os, signal, subprocess, time
import pytest

CARDS = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")

def note(name, *words):
    with open(os.path.join(os.environ["NOTES"], name), "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def noted(name):
    path = os.path.join(os.environ["NOTES"], name)
    return open(path).read().splitlines() if os.path.exists(path) else []

def wait_until(condition):
    while not condition():
        time.sleep(0.01)

def hang_with_the_gil():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGTERM, signal.SIGINT])
    while True:
        ctypes.PyDLL(None).sleep(300)
"""


class Suite:
    def __init__(self, pytester, project):
        self.pytester, self.project = pytester, project
        self._sessions = 0

    def write(self, source, name="test_it.py"):
        """The source can use what PRELUDE defines."""
        self.project.write(name, PRELUDE + textwrap.dedent(source))

    def start(self, *arguments):
        self._sessions += 1
        return Session(self.pytester, self.project.host / f"session{self._sessions}", arguments)

    def run(self, *arguments):
        return self.start(*arguments).wait()

    def npu(self, *arguments, cards=2):
        return self.run("--npu", f"--npu-cards=virtual:{cards}", *arguments)


class Session:
    """`session["name"]` is the one JUnit testcase of that name."""

    def __init__(self, pytester, directory, arguments):
        directory.mkdir()
        self._console, self._junit = directory / "console", directory / "junit.xml"
        own = [f"--junitxml={self._junit}", f"--basetemp={directory / 'tmp'}"]
        with self._console.open("wb") as console:
            self.process = pytester.popen(
                [sys.executable, "-m", "pytest", *own, *arguments],
                stdout=console,
                stderr=console,
                stdin=subprocess.DEVNULL,
            )

    def wait(self):
        try:
            self.code = self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
        print(self.output)
        assert "INTERNALERROR" not in self.output
        if self.code >= 0 and self.directory:
            self._check_that_all_reports_agree()
        return self

    def _check_that_all_reports_agree(self):
        is_green = self.code == 0
        assert self.report["verdict"] == ("PASS" if is_green else "FAIL")
        assert self.report["exit_code"] == self.code
        for junit in (self._junit, self.directory / "junit.xml"):
            tags = {element.tag for element in ElementTree.parse(junit).iter()}
            assert tags.isdisjoint({"failure", "error"}) == is_green

    @property
    def directory(self):
        """The run directory that an `--npu` session names."""
        found = re.search(r"^run directory: (.+)", self.output, re.MULTILINE)
        return Path(found[1]) if found and "--npu" in self.process.args else None

    @property
    def report(self):
        return json.loads((self.directory / "report.json").read_text())

    @property
    def output(self):
        return self._console.read_text(errors="replace")

    @property
    def testcases(self):
        return [_testcase(element) for element in ElementTree.parse(self._junit).iter("testcase")]

    @property
    def outcomes(self):
        return {testcase.name: testcase.outcome for testcase in self.testcases}

    def __getitem__(self, name):
        (testcase,) = (testcase for testcase in self.testcases if testcase.name == name)
        return testcase

    def expect(self, code, passed=0, failed=0, skipped=0, errors=0, xfailed=0):
        """The exit code, the last line and JUnit tell one story."""
        assert self.code == code
        result = pytest.RunResult(self.code, self.output.splitlines(), [], 0)
        result.assert_outcomes(
            passed=passed, failed=failed, skipped=skipped, errors=errors, xfailed=xfailed
        )
        expected = ["error"] * errors + ["failure"] * failed + ["passed"] * passed
        assert sorted(t.outcome for t in self.testcases) == expected + ["skipped"] * (
            skipped + xfailed
        )
        return self


def _testcase(element):
    ending = next(
        (child for child in element if child.tag in ("failure", "error", "skipped")), None
    )
    return SimpleNamespace(
        name=element.get("name"),
        outcome="passed" if ending is None else ending.tag,
        text="" if ending is None else ending.text,
        time=float(element.get("time")),
        properties={p.get("name"): p.get("value") for p in element.iter("property")},
    )
