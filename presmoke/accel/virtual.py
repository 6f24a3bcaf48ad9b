"""Cards that are only locks. Their stages get the variables and error codes of Ascend's."""

from collections.abc import Sequence

from msgspec.structs import replace

from presmoke.accel.ascend.backend import Ascend
from presmoke.accel.base import Environ, Survey
from presmoke.model.card import Card, CardChoice, HostInfo
from presmoke.model.check import Check, Severity


def virtual_card(card_id: int, namespace: str = "") -> Card:
    return Card(id=card_id, virtual=True, lock_names=(f"virtual{namespace}-{card_id}",))


class Virtual(Ascend):
    stage_variables: Environ = {"PRESMOKE_VIRTUAL_CARDS": "1"}
    archs: tuple[str, ...] = ()
    runtime: str | None = None
    busy_rest_s = 0.5
    frees_memory_late = False

    def cards(self, ids: Sequence[int], found: Survey, source: str, namespace: str) -> list[Card]:
        return [virtual_card(card_id, namespace) for card_id in ids]

    def choice_of(self, ids: Sequence[int]) -> CardChoice:
        return CardChoice(tuple(ids), virtual=max(ids) + 1)

    def require_access(self, cards: Sequence[Card], found: Survey) -> None:
        pass

    def missing_runtime(self, environ: Environ) -> None:
        return None

    def describe_host(self, info: HostInfo, found: Survey, environ: Environ) -> HostInfo:
        return replace(super().describe_host(info, found, environ), npu_smi_error=None)

    def probe_command(self, environ: Environ, timeout: float) -> None:
        return None

    def checks(self, found: Survey, environ: Environ, device_glob: str) -> list[Check]:
        """Missing hardware is only worth a warning."""
        return [
            replace(check, status=Severity.WARN) if check.status is Severity.FAIL else check
            for check in super().checks(found, environ, device_glob)
        ]
