"""What the starter cases' verify scripts share: read a kernel's files, and judge its result."""

import math
import os
import sys
from array import array
from pathlib import Path


def load(name):
    return list(array("f", Path(os.environ["BUILD_DIR"], f"{name}.bin").read_bytes()))


def load_rows(name, width):
    values = load(name)
    return [values[start : start + width] for start in range(0, len(values), width)]


def check(name, expected, tolerance=1e-5):
    """Exit with an error unless the saved tensor is close to `expected`. NaN is never close."""
    actual, expected = load(name), list(expected)
    if not actual or len(actual) != len(expected):
        sys.exit(f"{name} has {len(actual)} values, expected {len(expected)}")
    for index, value in enumerate(actual):
        if not math.isclose(value, expected[index], rel_tol=tolerance, abs_tol=tolerance):
            sys.exit(f"{name}[{index}] is {value}, expected {expected[index]}")
    print(f"test pass: {len(actual)} values of {name} match the reference")
