"""Check Huawei's software: the driver, npu-smi, the device files and CANN."""

from collections.abc import Mapping

from presmoke.accel.ascend import cann
from presmoke.accel.ascend.npu_smi import is_owned_elsewhere, parse_version
from presmoke.accel.ascend.survey import missing_group
from presmoke.accel.base import Survey
from presmoke.model.card import listing, name_cards
from presmoke.model.check import FREE_THE_CARDS, Check, Severity


def check_installation(found: Survey, environ: Mapping[str, str], device_glob: str) -> list[Check]:
    checks = [check_driver(found), check_npu_smi(found), check_device_files(found, device_glob)]
    checks.append(check_cann(environ))
    if found.error and is_owned_elsewhere(found.error):
        detail = "another container owns a card"
        checks.append(Check("container sharing", Severity.FAIL, detail, FREE_THE_CARDS))
    return checks


def check_driver(found: Survey) -> Check:
    if version := cann.driver_version() or parse_version(found.text):
        return Check("driver", Severity.OK, f"version {version}")
    if found.has_driver:
        fix = f"Check the installation. In a container, mount {cann.DRIVER_DIR} from the host"
        return Check("driver", Severity.WARN, "cannot read its version", fix)
    fix = "Install the Ascend driver, or try presmoke without hardware: --cards virtual:4"
    return Check("driver", Severity.FAIL, "no sign of an Ascend driver", fix)


def check_npu_smi(found: Survey) -> Check:
    if found.tool.program is None:
        detail = "not on PATH, so the cards' health and memory are unknown"
        fix = "It comes with the driver. In a container, mount /usr/local/bin/npu-smi from the host"
        return Check("npu-smi", Severity.WARN, detail, fix)
    if found.explained_error is None:
        return Check("npu-smi", Severity.OK, f"shows {name_cards(card.id for card in found.cards)}")
    if found.tool.hung:
        fix = (
            "It hangs when the driver does: see dmesg. If it is only slow, raise --npu-smi-timeout"
        )
    elif is_owned_elsewhere(found.explained_error):
        fix = FREE_THE_CARDS
    else:
        fix = (
            "Run `npu-smi info` on the host. If it works there, give the container the driver's "
            "directory and the device files; if not, see dmesg"
        )
    return Check("npu-smi", Severity.FAIL, found.explained_error, fix)


def check_device_files(found: Survey, device_glob: str) -> Check:
    files = [file for card, file in found.device_files.items() if card not in found.outside_glob]
    if not files:
        fix = "Check --card-dev-glob. A container needs --device for each card and for " + listing(
            f"/dev/{name}" for name in cann.SHARED_DEVICE_FILES
        )
        if found.is_from_tool:
            detail = f"{device_glob} does not match the cards that npu-smi shows"
            return Check("device files", Severity.WARN, detail, fix)
        return Check("device files", Severity.FAIL, f"nothing matches {device_glob}", fix)
    shared = [files[0].with_name(name) for name in cann.SHARED_DEVICE_FILES]
    if closed := {file: group for file in files + shared if (group := missing_group(file))}:
        groups = ",".join(sorted(set(closed.values())))
        fix = f'Join their group and log in again: sudo usermod -aG {groups} "$USER"'
        return Check(
            "device files", Severity.FAIL, f"this user may not open {listing(closed)}", fix
        )
    return Check("device files", Severity.OK, f"may open {listing(file.name for file in files)}")


def check_cann(environ: Mapping[str, str]) -> Check:
    home, library = cann.home_of(environ), cann.runtime_library(environ)
    if home is None and library is None:
        return Check("CANN", Severity.FAIL, cann.NOT_FOUND, cann.HOW_TO_FIND)
    if library is None:
        detail = f"{home} is set up, but no ACL library is on LD_LIBRARY_PATH"
        return Check("CANN", Severity.FAIL, detail, cann.HOW_TO_FIND)
    home = home or library.parent.parent
    detail = f"version {cann.toolkit_version(home) or 'unknown'} in {home}"
    kernels = cann.kernels_version(home)
    return Check("CANN", Severity.OK, f"{detail}, with kernels {kernels}" if kernels else detail)
