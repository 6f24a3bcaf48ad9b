"""The built-in probe: copy a vector to the visible card and back, then add two on its AI core.

This file runs as a program, on the standard library alone. Its argument is how many seconds to
wait for the addition. It prints each step before taking it, so that a hang shows where it is.
"""

import os
import sys
from array import array
from ctypes import (
    CDLL,
    POINTER,
    RTLD_GLOBAL,
    byref,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from typing import Any

LENGTH = 2**16
SIZE = 4 * LENGTH
HUGE_PAGES_FIRST = 0
TO_CARD, TO_HOST = 1, 2
FLOAT32, FORMAT_ND = 0, 2
ALREADY_INITIALISED = 100002
# What an operator returns without the kernels package, or without ASCEND_OPP_PATH.
NO_KERNEL_CODES = (561003, 561103, 561107, 561112)

_OUT, _DIMS = POINTER(c_void_p), POINTER(c_int64)
# The type that each function returns, then those of its arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (c_int32, c_char_p),
    "aclFinalize": (c_int32,),
    "aclGetRecentErrMsg": (c_char_p,),
    "aclrtSetDevice": (c_int32, c_int32),
    "aclrtResetDevice": (c_int32, c_int32),
    "aclrtCreateStream": (c_int32, _OUT),
    "aclrtDestroyStream": (c_int32, c_void_p),
    "aclrtSynchronizeStream": (c_int32, c_void_p),
    "aclrtSynchronizeStreamWithTimeout": (c_int32, c_void_p, c_int32),
    "aclrtMalloc": (c_int32, _OUT, c_size_t, c_int),
    "aclrtFree": (c_int32, c_void_p),
    "aclrtMemcpy": (c_int32, c_void_p, c_size_t, c_void_p, c_size_t, c_int),
    "aclCreateTensor": (
        c_void_p,
        _DIMS,
        c_uint64,
        c_int,
        _DIMS,
        c_int64,
        c_int,
        _DIMS,
        c_uint64,
        c_void_p,
    ),
    "aclDestroyTensor": (c_int32, c_void_p),
    "aclCreateScalar": (c_void_p, c_void_p, c_int),
    "aclDestroyScalar": (c_int32, c_void_p),
    "aclnnAddGetWorkspaceSize": (c_int32, *[c_void_p] * 4, POINTER(c_uint64), _OUT),
    "aclnnAdd": (c_int32, c_void_p, c_uint64, c_void_p, c_void_p),
}


class ProbeFailed(Exception):
    pass


class Unavailable(Exception):
    """A library, a function or a kernel is not installed. That says nothing about the card."""


class Acl:
    """The functions of the ACL libraries that have been loaded."""

    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}

    def load(self, *names: str) -> None:
        """Load the first of these libraries that can be loaded."""
        errors = []
        for name in names:
            try:
                library = CDLL(name, RTLD_GLOBAL)
            except OSError as error:
                errors.append(str(error))
                continue
            for symbol, (restype, *argtypes) in SIGNATURES.items():
                if function := getattr(library, symbol, None):
                    function.restype, function.argtypes = restype, argtypes
                    self._functions.setdefault(symbol, function)
            return
        raise Unavailable("; ".join(errors))

    def has(self, name: str) -> bool:
        return name in self._functions

    def call(self, name: str, *arguments: object) -> None:
        """Call a function that returns an error code."""
        code = self._invoke(name, *arguments)
        if code in NO_KERNEL_CODES:
            raise Unavailable(f"{name} returned {code}")
        if code not in (0, ALREADY_INITIALISED):
            raise self._failure(f"{name} failed, ret = {code}")

    def create(self, name: str, *arguments: object) -> int:
        """Call a function that returns a handle."""
        if not (handle := self._invoke(name, *arguments)):
            raise self._failure(f"{name} returned NULL")
        return int(handle)

    def _invoke(self, name: str, *arguments: object) -> Any:
        if not self.has(name):
            raise Unavailable(f"this CANN has no {name}")
        return self._functions[name](*arguments)

    def _failure(self, what: str) -> ProbeFailed:
        if self.has("aclGetRecentErrMsg") and (message := self._invoke("aclGetRecentErrMsg")):
            say(message.decode(errors="replace").strip())
        return ProbeFailed(what)


class VisibleCard:
    """The one visible card, and the memory that has been allocated on it."""

    def __init__(self, acl: Acl) -> None:
        self._acl = acl
        self._buffers: list[c_void_p] = []
        self.stream = c_void_p()
        acl.call("aclInit", None)
        acl.call("aclrtSetDevice", 0)
        acl.call("aclrtCreateStream", byref(self.stream))

    def allocate(self, size: int) -> c_void_p:
        buffer = c_void_p()
        self._acl.call("aclrtMalloc", byref(buffer), size, HUGE_PAGES_FIRST)
        self._buffers.append(buffer)
        return buffer

    def upload(self, values: "array[float]") -> c_void_p:
        buffer = self.allocate(SIZE)
        self._acl.call("aclrtMemcpy", buffer, SIZE, values.tobytes(), SIZE, TO_CARD)
        return buffer

    def expect(self, buffer: c_void_p, wanted: "array[float]", what: str) -> None:
        received = create_string_buffer(SIZE)
        self._acl.call("aclrtMemcpy", received, SIZE, buffer, SIZE, TO_HOST)
        found = array("f", received.raw)
        if found != wanted:
            at = next(i for i in range(LENGTH) if found[i] != wanted[i])
            raise ProbeFailed(f"{what} is wrong: element {at} is {found[at]}, not {wanted[at]}")

    def synchronise(self, seconds: float) -> None:
        if self._acl.has("aclrtSynchronizeStreamWithTimeout"):
            milliseconds = max(1, int(min(seconds * 1000, 2**31 - 1)))
            self._acl.call("aclrtSynchronizeStreamWithTimeout", self.stream, milliseconds)
        else:
            self._acl.call("aclrtSynchronizeStream", self.stream)

    def close(self) -> None:
        for buffer in self._buffers:
            self._acl.call("aclrtFree", buffer)
        self._acl.call("aclrtDestroyStream", self.stream)
        self._acl.call("aclrtResetDevice", 0)
        self._acl.call("aclFinalize")


def add(acl: Acl, device: VisibleCard, buffers: list[c_void_p], seconds: float) -> None:
    """Write the sum of the first two buffers to the third."""
    acl.load("libnnopbase.so")
    acl.load("libopapi.so")
    dims, strides, one = (c_int64 * 1)(LENGTH), (c_int64 * 1)(1), c_float(1)
    a, b, out = (
        acl.create("aclCreateTensor", dims, 1, FLOAT32, strides, 0, FORMAT_ND, dims, 1, buffer)
        for buffer in buffers
    )
    alpha = acl.create("aclCreateScalar", byref(one), FLOAT32)
    size, executor = c_uint64(), c_void_p()
    try:
        acl.call("aclnnAddGetWorkspaceSize", a, b, alpha, out, byref(size), byref(executor))
        workspace = device.allocate(size.value) if size.value else None
        acl.call("aclnnAdd", workspace, size, executor, device.stream)
        device.synchronise(seconds)
    except Unavailable:
        destroy(acl, [a, b, out], alpha)
        raise
    destroy(acl, [a, b, out], alpha)


def destroy(acl: Acl, tensors: list[int], scalar: int) -> None:
    for tensor in tensors:
        acl.call("aclDestroyTensor", tensor)
    acl.call("aclDestroyScalar", scalar)


def probe(seconds: float) -> str:
    """Check the card, and return what was tested."""
    say("starting the card")
    acl = Acl()
    acl.load("libacl_rt.so", "libascendcl.so")
    device = VisibleCard(acl)

    say("copying to the card and back")
    # float32 holds all these values and their sums exactly.
    a = array("f", range(LENGTH))
    b = array("f", (i * 7 % 1024 + 0.5 for i in range(LENGTH)))
    buffers = [device.upload(values) for values in (a, b, array("f", [-1]) * LENGTH)]
    device.expect(buffers[0], a, "the copy")

    say("adding on the AI core")
    try:
        add(acl, device, buffers, seconds)
    except Unavailable as missing:
        tested = f"only the copy was tested, since CANN's kernels package is missing ({missing})"
    else:
        device.expect(buffers[2], array("f", map(sum, zip(a, b, strict=True))), "the sum")
        tested = f"the AI core added {LENGTH} pairs of numbers correctly"

    say("releasing the card")
    device.close()
    return tested


def say(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    sys.stdout.flush()


if __name__ == "__main__":
    try:
        say(probe(float(sys.argv[1])))
    except (ProbeFailed, Unavailable) as failure:
        say(str(failure))
        os._exit(1)  # A reset, also the one at a normal exit, would wait for work that hangs.
