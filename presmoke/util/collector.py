"""Spare the garbage collector a search in which it would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage() -> Iterator[None]:
    """For imports and large reads. What they make is not searched later or at exit either."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
