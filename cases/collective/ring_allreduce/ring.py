"""A ring all-reduce over socket pairs, with one process for each card of the lease."""

from __future__ import annotations

import multiprocessing
import operator
import os
import random
import select
import socket
import sys
import time
from array import array
from pathlib import Path

from host_profile import Timing, write_profile

# Not a multiple of any likely ring size, so that the chunks differ in length.
ELEMENTS = 20_011
STEPS = 2
OPS_PER_STEP = 4


def exchange(
    outgoing: bytes, expected: int, left: socket.socket, right: socket.socket, timing: Timing
) -> bytes:
    """Send and receive at once: if all ranks sent first, full buffers would stall the ring."""
    unsent, received = memoryview(outgoing), bytearray()
    while unsent or len(received) < expected:
        began = time.perf_counter()
        readable, writable, _ = select.select(
            [left] if len(received) < expected else [], [right] if unsent else [], []
        )
        ready = time.perf_counter()
        if writable:
            unsent = unsent[right.send(unsent) :]
        if readable:
            data = left.recv(expected - len(received))
            if not data:
                raise ConnectionError("the previous rank left the ring")
            received += data
        timing.wait += ready - began
        timing.transit += time.perf_counter() - ready
    timing.sent.append(len(outgoing))
    return bytes(received)


def all_reduce(
    values: array[int], rank: int, size: int, left: socket.socket, right: socket.socket
) -> tuple[array[int], Timing]:
    """Reduce-scatter, then all-gather: each turn passes one chunk to the right."""
    timing = Timing(started=time.time())
    began = time.perf_counter()
    chunks = [values[i * len(values) // size : (i + 1) * len(values) // size] for i in range(size)]
    timing.copy, timing.copied = time.perf_counter() - began, len(values) * values.itemsize
    for turn in range(2 * (size - 1)):
        outgoing, index = chunks[(rank - turn) % size], (rank - turn - 1) % size
        expected = len(chunks[index]) * values.itemsize
        incoming = array("q", exchange(outgoing.tobytes(), expected, left, right, timing))
        if turn < size - 1:
            incoming = array("q", map(operator.add, chunks[index], incoming))
        chunks[index] = incoming
    result = sum(chunks, array("q"))
    timing.elapsed = time.perf_counter() - began
    return result, timing


def run_rank(rank: int, pairs: list[tuple[socket.socket, socket.socket]]) -> None:
    right, left = pairs[rank][0], pairs[rank - 1][1]
    # With the other ends closed, a rank that dies ends its neighbours instead of hanging them.
    for end in (end for pair in pairs for end in pair):
        if end in (left, right):
            end.setblocking(False)
        else:
            end.close()
    generator = random.Random(rank)
    inputs, outputs, steps = array("q"), array("q"), []
    for _ in range(STEPS):
        timings = []
        for _ in range(OPS_PER_STEP):
            began = time.perf_counter()
            values = array("q", (generator.getrandbits(40) - 2**39 for _ in range(ELEMENTS)))
            computed = time.perf_counter() - began
            result, timing = all_reduce(values, rank, len(pairs), left, right)
            timing.compute_before = computed
            timings.append(timing)
            inputs += values
            outputs += result
        steps.append(timings)
    build = Path(os.environ["BUILD_DIR"])
    (build / f"input_{rank}.bin").write_bytes(inputs.tobytes())
    (build / f"output_{rank}.bin").write_bytes(outputs.tobytes())
    if profile_dir := os.environ.get("PRESMOKE_PROFILE_DIR"):
        write_profile(Path(profile_dir), rank, len(pairs), steps)


def main() -> int:
    cards = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(",", " ").split()
    if len(cards) < 2:
        sys.exit(f"a ring needs two cards, but ASCEND_RT_VISIBLE_DEVICES names {len(cards)}")
    build = Path(os.environ["BUILD_DIR"])
    build.mkdir(parents=True, exist_ok=True)
    (build / "ranks.txt").write_text(str(len(cards)))
    pairs = [socket.socketpair() for _ in cards]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(rank, pairs)) for rank in range(len(cards))]
    for process in ranks:
        process.start()
    for end in (end for pair in pairs for end in pair):
        end.close()
    for process in ranks:
        process.join()
    if any(process.exitcode for process in ranks):
        return 1
    print(f"{STEPS * OPS_PER_STEP} all-reduces of {ELEMENTS} values on cards {', '.join(cards)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
