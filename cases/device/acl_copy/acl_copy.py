"""Copy random bytes to the card and back through libascendcl, and compare them."""

import ctypes
import glob
import os
import sys

SIZE = 16 * 2**20
HUGE_PAGES_FIRST = 0
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


def skip(reason):
    print(reason)
    sys.exit(77)


def load_library():
    """From LD_LIBRARY_PATH, where CANN's set_env.sh puts it."""
    try:
        return ctypes.CDLL("libascendcl.so")
    except OSError as error:
        skip(f"needs CANN: {error}")


def skip_without_a_card(acl):
    # Where there are device files, a runtime that does not start is a failure, never a skip.
    if not glob.glob("/dev/davinci[0-9]*") and (acl.aclInit(None) or acl.aclrtSetDevice(0)):
        skip("CANN is installed, but this machine has no NPU")


def call(function, *arguments):
    # presmoke knows this spelling of a code, and retries a device fault on another card.
    if code := function(*arguments):
        sys.exit(f"{function.__name__} failed, ret = {code}")


def round_trip(acl, sent):
    size = ctypes.c_size_t(len(sent))
    on_card, received = ctypes.c_void_p(), ctypes.create_string_buffer(len(sent))
    call(acl.aclInit, None)
    call(acl.aclrtSetDevice, 0)  # The leased card is the only one in sight.
    call(acl.aclrtMalloc, ctypes.byref(on_card), size, HUGE_PAGES_FIRST)
    call(acl.aclrtMemcpy, on_card, size, sent, size, HOST_TO_DEVICE)
    call(acl.aclrtMemcpy, received, size, on_card, size, DEVICE_TO_HOST)
    call(acl.aclrtFree, on_card)
    call(acl.aclrtResetDevice, 0)
    call(acl.aclFinalize)
    return received.raw


def check_copy(acl):
    sent = os.urandom(SIZE)
    received = round_trip(acl, sent)
    if received != sent:
        offset = next(i for i in range(SIZE) if received[i] != sent[i])
        sys.exit(f"the copy came back changed, first at byte {offset}")
    print(f"test pass: {SIZE} bytes came back unchanged")


if "--check-host" in sys.argv:
    skip_without_a_card(load_library())
else:
    check_copy(load_library())
