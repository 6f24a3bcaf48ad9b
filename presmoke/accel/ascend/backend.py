"""The back end for Ascend cards."""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from presmoke.accel.ascend import cann, chips, survey
from presmoke.accel.ascend.variables import (
    CONTAINER_DEVICES,
    VISIBLE_DEVICES,
    device_variables,
    not_granted,
)
from presmoke.accel.base import Environ, Survey, Variables
from presmoke.model.card import Card, CardChoice, HostInfo
from presmoke.model.check import Check
from presmoke.util.errors import PresmokeError


class Ascend:
    variables = Variables(
        visible_cards=VISIBLE_DEVICES,
        granted_cards=CONTAINER_DEVICES,
        log_path="ASCEND_PROCESS_LOG_PATH",
        base_port="HCCL_IF_BASE_PORT",
        port_range="HCCL_HOST_SOCKET_PORT_RANGE",
    )
    stage_variables: Environ = {"PRESMOKE_VIRTUAL_CARDS": "0"}
    archs: tuple[str, ...] = chips.ARCHS
    runtime: str | None = "CANN"
    ports_per_job = 32
    busy_rest_s = 10.0  # What the runtime's message for EJ0001 advises.
    frees_memory_late = True
    partial_probe = "only the copy was tested"
    dump_program = "asc_dumper"

    setup_scripts = staticmethod(cann.setup_scripts)
    runtime_home = staticmethod(cann.home_of)
    arch_of = staticmethod(chips.arch_of_chip)
    device_variables = staticmethod(device_variables)
    withheld = staticmethod(not_granted)
    refresh = staticmethod(survey.refresh)
    survey = staticmethod(survey.survey)

    def cards(self, ids: Sequence[int], found: Survey, source: str, namespace: str) -> list[Card]:
        return survey.look_up(ids, found, source)

    def choice_of(self, ids: Sequence[int]) -> CardChoice:
        return CardChoice(tuple(ids))

    def require_access(self, cards: Sequence[Card], found: Survey) -> None:
        for file in filter(None, (found.device_files.get(card.id) for card in cards)):
            if group := survey.missing_group(file):
                raise PresmokeError(
                    f"{file}: this user may not open it. It belongs to the group {group}: "
                    "add the user to that group and log in again"
                )

    def missing_runtime(self, environ: Environ) -> str | None:
        if cann.home_of(environ) or cann.runtime_library(environ):
            return None
        return (
            f"{cann.NOT_FOUND}, so the cases that need it will fail or skip themselves. "
            f"{cann.HOW_TO_FIND}, and check the host with `presmoke doctor`"
        )

    def describe_host(self, info: HostInfo, found: Survey, environ: Environ) -> HostInfo:
        home = cann.home_of(environ)
        return replace(
            info,
            npu_smi_error=found.explained_error,
            cann_home=str(home) if home else None,
            cann_version=cann.toolkit_version(home) if home else None,
            only_blocks=any(chips.joins_only_blocks(card.name) for card in info.cards),
        )

    def probe_command(self, environ: Environ, timeout: float) -> tuple[str, ...] | None:
        if cann.runtime_library(environ) is None:
            return None
        program = Path(__file__).with_name("probe_program.py")
        # It stops waiting for the card in time to give the runtime's own account of the hang.
        return (sys.executable, "-I", "-S", str(program), str(timeout / 2))

    def crash_files(self, environ: Environ) -> tuple[Path, str]:
        work_path = environ.get("ASCEND_WORK_PATH") or f"{environ.get('HOME', '')}/ascend"
        return Path(work_path), "atrace/**/stackcore_tracer_*.txt"

    def checks(self, found: Survey, environ: Environ, device_glob: str) -> list[Check]:
        from presmoke.accel.ascend.checks import check_installation

        return check_installation(found, environ, device_glob)

    def tool_outputs(self, found: Survey) -> dict[str, str]:
        queries = [("-m",), ("-l",), ("-t", "topo")] if found.tool.program else []
        ailing = {card.npu_id for card in found.cards if card.health not in (None, "OK")}
        queries += [("-t", "health", "-i", str(npu_id)) for npu_id in sorted(ailing, key=str)]
        answers = {f"npu-smi info {' '.join(flags)}": found.tool.info(*flags) for flags in queries}
        return {"npu-smi info": found.text, **answers}
