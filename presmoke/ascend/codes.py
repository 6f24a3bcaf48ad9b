"""Error codes of the Ascend runtime. The meanings are Huawei's; the grouping is ours."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class RuntimeCode(NamedTuple):
    group: Literal["device", "card or kernel", "memory", "caller"]
    meaning: str


RUNTIME_CODES = {
    "507010": RuntimeCode("device", "heartbeat lost"),
    "507033": RuntimeCode("device", "device start failed"),
    "507053": RuntimeCode("device", "uncorrectable memory error"),
    "507054": RuntimeCode("device", "uncorrectable memory error"),
    "507056": RuntimeCode("device", "link down"),
    "507899": RuntimeCode("device", "driver error"),
    "EL0001": RuntimeCode("device", "device absent or abnormal"),
    "EL0005": RuntimeCode("device", "device resources busy"),
    "507011": RuntimeCode("card or kernel", "model execution failed"),
    "507014": RuntimeCode("card or kernel", "AI core timeout"),
    "507017": RuntimeCode("card or kernel", "AI CPU core timeout"),
    "507034": RuntimeCode("card or kernel", "vector core timeout"),
    "507015": RuntimeCode("card or kernel", "AI core exception"),
    "507018": RuntimeCode("card or kernel", "AI CPU core exception"),
    "507035": RuntimeCode("card or kernel", "vector core exception"),
    "207001": RuntimeCode("memory", "memory allocation failed"),
    "207018": RuntimeCode("memory", "out of device memory"),
    "EL0004": RuntimeCode("memory", "memory allocation failed"),
    "107000": RuntimeCode("caller", "invalid parameter"),
    "107001": RuntimeCode("caller", "bad device id"),
    "107002": RuntimeCode("caller", "no context"),
}


def has_device_fault(codes: Iterable[str]) -> bool:
    """Whether another card may well do better."""
    return any(code in RUNTIME_CODES and RUNTIME_CODES[code].group == "device" for code in codes)
