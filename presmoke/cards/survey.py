"""An old import path."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from presmoke.accel.backends import HARDWARE
from presmoke.accel.base import Survey as Survey
from presmoke.keeper.client import Keepers


class NpuSmi(NamedTuple):
    keepers: Keepers
    environ: Mapping[str, str]
    timeout: float

    def run(self, argv: Sequence[str], environ: Mapping[str, str], timeout: float) -> str | None:
        text, outcome = self.keepers.capture(argv, environ, timeout)
        return None if outcome.ending == "timed_out" else text.decode(errors="replace")


def survey(npu_smi: NpuSmi, device_glob: str) -> Survey:
    return HARDWARE.survey(npu_smi.run, npu_smi.environ, npu_smi.timeout, device_glob)
