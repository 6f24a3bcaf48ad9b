"""presmoke and its peers, each set up to run one suite of `run.sh` cases."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.measure import Cost, measure
from presmoke.model.case import Timing
from tests.schedule.workloads import CARDS, JOBS, write_runners

STAGES = ("clean", "build", "run", "verify", "clean")

# Only the run holds a card, and as many builds go on at once as in presmoke.
_CTEST_CASE = """
add_test({name}.build sh -c "bash {runner} clean && exec bash {runner} build")
add_test({name}.run bash {runner} run)
add_test({name}.verify sh -c "bash {runner} verify && exec bash {runner} clean")
set_tests_properties({name}.build PROPERTIES FIXTURES_SETUP {name}.built RESOURCE_GROUPS builds:1)
set_tests_properties({name}.run PROPERTIES
    FIXTURES_REQUIRED {name}.built FIXTURES_SETUP {name}.ran RESOURCE_GROUPS cards:1)
set_tests_properties({name}.verify PROPERTIES FIXTURES_REQUIRED {name}.ran)
"""
_PYTEST_SUITE = f"""
import glob, os, subprocess
import pytest

@pytest.mark.parametrize("runner", sorted(glob.glob("cases/*/run.sh")))
def test_case(runner):
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = os.environ["PYTEST_XDIST_WORKER"][2:]
    for stage in {STAGES}:
        subprocess.run(["bash", runner, stage], check=True)
"""


class Contenders:
    """presmoke and CTest remember timings, so their second run differs from their first."""

    def __init__(self, root: Path, timings: Mapping[str, Timing]) -> None:
        self._root = root
        self._runners = write_runners(root, timings)
        self._environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "SHELL": "/bin/bash",  # Or every bash would look up the user.
            "PRESMOKE_CARD_LOCK_DIR": str(root / "card-locks"),
            "ASCEND_OPP_PATH": str(root / "opp"),
        }

    def presmoke(self, **variables: str) -> Cost:
        flags = ["--cards", f"virtual:{CARDS}", "--jobs", str(JOBS)]
        return self._measure(sys.executable, "-m", "presmoke", *flags, **variables)

    def presmoke_afresh(self, **variables: str) -> Cost:
        """With no timings, and no card under suspicion."""
        scratch = self._root.with_name(os.urandom(4).hex())  # In the project, it would be read.
        fresh = {"PRESMOKE_HISTORY": f"{scratch}.db", "PRESMOKE_CARD_LOCK_DIR": str(scratch)}
        return self.presmoke(**fresh, **variables)

    def ctest(self) -> Cost:
        tests = (_CTEST_CASE.format(name=path.parent.name, runner=path) for path in self._runners)
        (self._root / "CTestTestfile.cmake").write_text("".join(tests))
        resources = {
            "cards": [{"id": str(card)} for card in range(CARDS)],
            "builds": [{"id": "0", "slots": CARDS * JOBS}],
        }
        spec = self._root / "resources.json"
        spec.write_text(json.dumps({"version": {"major": 1, "minor": 0}, "local": [resources]}))
        slots = CARDS * (JOBS + 2)
        options = ["--resource-spec-file", spec, "--output-junit", "ctest.xml", "--no-tests=error"]
        return self._measure("ctest", f"-j{slots}", *options)

    def xdist(self) -> Cost:
        (self._root / "test_suite.py").write_text(_PYTEST_SUITE)
        options = ["-q", f"-n{CARDS}", "--junitxml=pytest.xml", "-p", "xdist.plugin"]
        options.append("test_suite.py")  # Or it would search the reports of the others.
        return self._measure(
            sys.executable, "-m", "pytest", *options, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
        )

    def xargs(self) -> Cost:
        """No order, no logs and no reports: only the processes."""
        calls = self._root / "calls"
        calls.write_text("".join(f"{path} {stage}\n" for path in self._runners for stage in STAGES))
        return self._measure("xargs", "-a", calls, f"-P{CARDS}", "-L1", "bash")

    def _measure(self, *command: str | Path, **variables: str) -> Cost:
        return measure(command, cwd=self._root, env={**self._environ, **variables})
