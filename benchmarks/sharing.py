"""Several cases to a card, against CTest with as many slots.

    python -m benchmarks.sharing [--quick]

Exits with 1 if a target is missed, or a run of presmoke is red.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import at_least, judge, measure

CASES, SLOTS, HUNGRY_SHARE = 200, 4, 0.1

# Each case is on the card for its whole time. A hungry one looks around halfway through.
_SCRIPT = """
touch "$CARD/$1"; trap 'rm "$CARD/$1"' EXIT
sleep $2
set -- "$1" $2 $3 "$CARD"/*
if [ $3 = hungry ] && [ $# != 4 ]; then echo "aclrtMalloc failed, ret = 207001"; exit 1; fi
sleep $2
"""


class Suite:
    def __init__(self, root: Path, cases: int, hungry_share: float) -> None:
        rng = random.Random(0)
        self.seconds = [round(rng.uniform(0.8, 1.2), 2) for _ in range(cases)]
        self.hungry = set(rng.sample(range(cases), round(cases * hungry_share)))
        self._root = root
        (root / "card").mkdir(parents=True)
        (root / "kernel.sh").write_text(_SCRIPT)
        for number in range(cases):
            (root / f"cases/c{number:03}").mkdir(parents=True)
            (root / f"cases/c{number:03}/case.toml").write_text(f"run = '{self._command(number)}'")
        self._environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "CARD": str(root / "card"),
            "PRESMOKE_CARD_LOCK_DIR": str(root / "card-locks"),
            "ASCEND_OPP_PATH": str(root / "opp"),
        }

    def presmoke(self) -> float:
        flags = ["--cards", "virtual:1", "--npu-slots", str(SLOTS)]
        command = [sys.executable, "-m", "presmoke", *flags]
        return measure(command, cwd=self._root, env=self._environ).seconds

    def ctest(self, is_marked: bool) -> tuple[float, int]:
        """Its seconds, and how many tests failed."""
        tests = []
        for number in range(len(self.seconds)):
            slots = SLOTS if is_marked and number in self.hungry else 1
            tests.append(f"add_test(c{number} {self._command(number)})")
            tests.append(
                f"set_tests_properties(c{number} PROPERTIES RESOURCE_GROUPS cards:{slots})"
            )
        (self._root / "CTestTestfile.cmake").write_text("\n".join(tests))
        card = {"cards": [{"id": "0", "slots": SLOTS}]}
        spec = self._root / "resources.json"
        spec.write_text(json.dumps({"version": {"major": 1, "minor": 0}, "local": [card]}))
        shutil.rmtree(self._root / "Testing", ignore_errors=True)
        command = ["ctest", f"-j{SLOTS}", "--resource-spec-file", str(spec)]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=self._root, env=self._environ, capture_output=True)
        return time.perf_counter() - began, done.stdout.count(b"***Failed")

    def _command(self, number: int) -> str:
        kind = "hungry" if number in self.hungry else "modest"
        return f"bash {self._root}/kernel.sh c{number} {self.seconds[number] / 2} {kind}"


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure what sharing a card gains.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory(prefix="presmoke-sharing-") as work:
        suite = Suite(Path(work, "mixed"), 10 if quick else CASES, HUNGRY_SHARE)
        modest = Suite(Path(work, "modest"), 10 if quick else CASES, 0)
        # One slot cannot take less than the cases' own time, so this understates every speed.
        one_slot = sum(suite.seconds)
        alone = sum(suite.seconds[number] for number in suite.hungry)
        print(f"the bound, times one slot: {one_slot / (alone + (one_slot - alone) / SLOTS):.2f}")
        first, later, without = (one_slot / each.presmoke() for each in (suite, suite, modest))
        for name, is_marked in (("as it is", False), ("marked by hand", True)):
            seconds, failed = suite.ctest(is_marked)
            print(f"CTest, {name}: {one_slot / seconds:.2f}, and {failed} tests failed")
    targets = [
        at_least("first run, times one slot", first, 2.4),
        at_least("a later run", later, 2.8),
        at_least("with no case that needs the card alone", without, 3.7),
    ]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
