"""The environment that all stages start from: the caller's, a login shell's and CANN's."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from presmoke.accel.backends import HARDWARE
from presmoke.keeper.client import Keepers
from presmoke.keeper.secrets import mask, secrets_in
from presmoke.util.errors import PresmokeError

TIME_LIMIT_S = 60
_MARK = b"\0presmoke environment\0"
_VISIBLE = HARDWARE.variables.visible_cards
_CANARY_CARD = "4711"
_SHELL_NOISE = ("_", "PWD", "OLDPWD")

# Some login profiles reset PATH, but the cases need the caller's python3. Their output and that
# of set_env.sh comes before the mark. A CANN that was merely discovered must not replace one
# that the caller or a profile has set up.
_CAPTURE = r"""
presmoke_cards=${ASCEND_RT_VISIBLE_DEVICES-unset} presmoke_script=$2 presmoke_env=$4
if [ -z "$2${ASCEND_HOME_PATH-}${ASCEND_TOOLKIT_HOME-}" ]; then presmoke_script=$3; fi
PATH=$1:$PATH
set --
if [ -f "$presmoke_script" ]; then . "$presmoke_script"; fi
printf '\0presmoke environment\0%s\0' "$presmoke_cards"
exec "$presmoke_env" -0
"""


def callers_environment() -> dict[str, str]:
    """`os.environ`, less the locale that Python adds to it when started with LANG=C."""
    environ = dict(os.environ)
    if environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        original = _parse(Path("/proc/self/environ").read_bytes().split(b"\0"))
        del environ["LC_CTYPE"]
        environ.update({name: original[name] for name in ["LC_CTYPE"] if name in original})
    return environ


def find_bash(environ: Mapping[str, str]) -> str:
    bash = shutil.which("bash", path=environ.get("PATH")) or shutil.which("bash", path=os.defpath)
    if bash is None:
        raise PresmokeError("bash is not on PATH, and every stage runs in it")
    return os.path.abspath(bash)


def capture_environment(
    keepers: Keepers, environ: Mapping[str, str], ascend_home: Path, uses_cards: bool
) -> dict[str, str]:
    return read_login(keepers, environ, ascend_home).environ_for(uses_cards)


class Login(NamedTuple):
    """The environment after a login shell and set_env.sh."""

    environ: dict[str, str]
    changes_cards: bool

    def environ_for(self, uses_cards: bool) -> dict[str, str]:
        if uses_cards and self.changes_cards:
            raise PresmokeError(
                f"a login profile (~/.bash_profile, /etc/profile.d) changes {_VISIBLE}. "
                "Cases that start `bash -l` would all use that card and not the one they leased. "
                "Remove the line, and choose cards with --cards"
            )
        return self.environ


def read_login(keepers: Keepers, environ: Mapping[str, str], ascend_home: Path) -> Login:
    """Read the environment from one login shell and set_env.sh, so that no stage needs either."""
    scripts = [str(script or "") for script in HARDWARE.setup_scripts(ascend_home, environ)]
    env_program = shutil.which("env", path=os.defpath) or "env"
    path = environ.get("PATH", os.defpath)
    argv = [find_bash(environ), "-lc", _CAPTURE, "bash", path, *scripts, env_program]
    given = {**environ, "ASCEND_HOME_DIR": str(ascend_home), _VISIBLE: _CANARY_CARD}
    output, outcome = keepers.capture(argv, given, TIME_LIMIT_S, masks_secrets=False)

    chatter, mark, dump = output.rpartition(_MARK)
    if not mark or outcome.rc != 0:
        how = f"took over {TIME_LIMIT_S} s" if outcome.ending == "timed_out" else "ended early"
        said = mask(chatter if mark else dump, secrets_in(environ)).decode(errors="replace")
        said = said.strip()[-500:]
        then = next((f", followed by {script}," for script in scripts if script), "")
        raise PresmokeError(
            f"cannot read the environment: `bash -l`{then} {how}. "
            + (f"It said: {said}" if said else outcome.problem or "")
        )
    cards_after_login, *variables = dump.split(b"\0")
    captured = _parse(variables)
    for name in (*_SHELL_NOISE, _VISIBLE):
        captured.pop(name, None)
    captured["SHLVL"] = "1"  # Under ssh, a bash that takes itself for the first reads ~/.bashrc.
    captured["PATH"] = ":".join(dict.fromkeys(filter(None, captured.get("PATH", path).split(":"))))
    return Login(captured, cards_after_login != _CANARY_CARD.encode())


def _parse(variables: list[bytes]) -> dict[str, str]:
    pairs = (os.fsdecode(variable).partition("=") for variable in variables)
    return {name: value for name, equals, value in pairs if name and equals}
