"""The text to attach to a bug report: the checks, and the raw outputs behind them."""

import platform
import re
from collections.abc import Mapping

from presmoke import __version__
from presmoke.accel.backends import HARDWARE
from presmoke.doctor.examine import Examination
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.model.check import format_checks

# Shorter values, such as `1` or `65536`, would match all over npu-smi's tables.
SHORTEST_HIDDEN_VALUE = 6


def make_bundle(examined: Examination, callers: Mapping[str, str]) -> str:
    sections = {
        "versions": f"presmoke {__version__}\nPython {platform.python_version()}\n"
        f"Linux {platform.release()} on {platform.machine()}",
        "checks": "\n".join(format_checks(examined.checks)),
        **HARDWARE.tool_outputs(examined.survey),
        **{f"probe of card {card}": text for card, text in sorted(examined.probe_outputs.items())},
    }
    sections = {title: _hide(text, callers, examined.environ) for title, text in sections.items()}
    secrets = secrets_in(examined.environ)
    sections = {title: mask_text(text, secrets) for title, text in sections.items()}
    sections["names of the variables"] = "\n".join(sorted(examined.environ))
    return "\n".join(f"=== {title} ===\n{text.rstrip()}\n" for title, text in sections.items())


def _hide(text: str, *environs: Mapping[str, str]) -> str:
    """Write `${NAME}` for each variable's value, and for each line of one."""
    names = {
        line.strip(): name
        for environ in environs
        for name, value in environ.items()
        for line in value.splitlines()
        if len(line.strip()) >= SHORTEST_HIDDEN_VALUE
    }
    if not names:
        return text
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda match: f"${{{names[match[0]]}}}", text)
