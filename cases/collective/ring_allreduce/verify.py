"""Every rank must hold the plain element-wise sum of all inputs."""

import os
import sys
from array import array
from pathlib import Path

build = Path(os.environ["BUILD_DIR"])
ranks = range(int((build / "ranks.txt").read_text()))
inputs = [array("q", (build / f"input_{rank}.bin").read_bytes()) for rank in ranks]
expected = [sum(values[index] for values in inputs) for index in range(len(inputs[0]))]
if not any(expected):
    sys.exit("the inputs are empty")

for rank in ranks:
    result = array("q", (build / f"output_{rank}.bin").read_bytes())
    if len(result) != len(expected):
        sys.exit(f"rank {rank} has {len(result)} values, not {len(expected)}")
    for index, value in enumerate(result):
        if value != expected[index]:
            sys.exit(f"rank {rank}, value {index}: {value}, not {expected[index]}")
print(f"test pass: {len(ranks)} ranks agree on {len(expected)} sums")
