"""Run a stage under `msprof` without losing its arguments or its exit status.

For one stage, with a scratch directory of its own:

1. Run `wrap(...)` in place of the stage's command.
2. Ask `exit_status` whether the program ran to its end.
3. Release the card, and run `analyze_argv(...)` if there is one.
4. Call `finish`, however the stage ended.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from presmoke.util.errors import PresmokeError

_STATUS = "exit-status"
# Links in the scratch directory: to where msprof writes, and to a directory that we made for it.
_OUTPUT = "msprof-output"
_DETOUR = "msprof-detour"
LOG = "msprof.log"

# The stage's output and exit code are the program's alone: msprof prints "[ERROR]" for a program
# that used no NPU, which a `forbid` would hold against the case.
_AROUND_MSPROF = f"""
scratch=$1; shift
echo $$ > "$scratch/pid"
"$@" > "$scratch/{LOG}" 2>&1
code=$?
if [ ! -f "$scratch/{_STATUS}" ]; then printf '%s\\n' "$(< "$scratch/{LOG}")"; exit $code; fi
code=$(< "$scratch/{_STATUS}")
exit $((code < 0 ? 128 - code : code))
"""


def wrap(
    msprof: str | Path,
    argv: Sequence[str],
    profile_dir: Path,
    scratch: Path,
    *,
    cwd: Path | None = None,
) -> list[str]:
    """The command that runs `argv` under msprof; in `cwd`, if given, wherever msprof starts it.

    msprof splits arguments again and refuses many characters in paths. So the command travels in
    a script, and a path that it might refuse is swapped for a temporary one until `finish`.
    """
    profile_dir, scratch = profile_dir.resolve(), scratch.resolve()
    for directory in (profile_dir, scratch):
        directory.mkdir(parents=True, exist_ok=True)
    _forget(scratch)
    (scratch / _STATUS).unlink(missing_ok=True)
    home = scratch if _is_plain(scratch) else _detour(scratch)
    output = profile_dir
    if not _is_plain(output):
        output = Path(tempfile.mkdtemp(prefix="output-", dir=home))
    (scratch / _OUTPUT).symlink_to(output)

    recorder = Path(__file__).with_name("record_exit.py")
    command = [sys.executable, "-I", "-S", str(recorder), str(scratch), *argv]
    script = home / "profiled-stage.sh"
    enter = f"cd {shlex.quote(str(cwd.absolute()))} && " if cwd else ""
    script.write_bytes(os.fsencode(f"#!/bin/sh\n{enter}exec {shlex.join(command)}\n"))
    script.chmod(0o700)
    # Through an interpreter, since the temporary directory may be mounted noexec.
    profiler = [str(msprof), f"--output={output}", "/bin/bash", str(script)]
    return ["/bin/bash", "-c", _AROUND_MSPROF, "bash", str(scratch), *profiler]


def exit_status(scratch: Path) -> int | None:
    """The program's own status, negative for a signal. None if it never ran or did not finish."""
    try:
        return int((scratch / _STATUS).read_text())
    except (OSError, ValueError):
        return None


def analyze_argv(msprof: str | Path, scratch: Path) -> list[str] | None:
    """The command that adds the communication files. It needs no card. None without a profile."""
    output = (scratch / _OUTPUT).resolve()
    # After a timeout nothing was exported, and a retry is waiting with its card.
    if exit_status(scratch) is None or not any(output.glob("PROF_*")):
        return None
    return [str(msprof), "--analyze=on", f"--output={output}"]


def finish(profile_dir: Path, scratch: Path) -> str | None:
    """Bring the profile to `profile_dir` and clean up. Returns a warning if it is not usable."""
    output = (scratch / _OUTPUT).resolve()
    if output.is_dir() and output != profile_dir.resolve():
        for path in list(output.iterdir()):
            shutil.move(path, profile_dir / path.name)
        output.rmdir()
    _forget(scratch)
    profiles = list(profile_dir.glob("PROF_*"))
    if not profiles:
        return f"msprof recorded no profile; did the stage use the NPU?{_last_words(scratch)}"
    with suppress(OSError):
        shutil.move(scratch / LOG, profile_dir / LOG)
    exports = ("mindstudio_profiler_output", "msprof_*.db")
    if not any(any(path.glob(export)) for path in profiles for export in exports):
        return f"msprof did not export its profile; {LOG} beside it has its messages"
    return None


def _last_words(scratch: Path) -> str:
    with suppress(OSError), (scratch / LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return f" It said: {lines[-1]}"
    return ""


def _is_plain(path: Path) -> bool:
    return re.fullmatch(r"[A-Za-z0-9_./-]+", str(path)) is not None


def _detour(scratch: Path) -> Path:
    for name in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        parent = Path(name).resolve()
        if _is_plain(parent) and os.access(parent, os.W_OK):
            detour = Path(tempfile.mkdtemp(prefix="presmoke-msprof-", dir=parent))
            (scratch / _DETOUR).symlink_to(detour)
            return detour
    raise PresmokeError(f"{scratch}: msprof refuses this path; set TMPDIR to one of plain letters")


def _forget(scratch: Path) -> None:
    if (scratch / _DETOUR).is_symlink():
        shutil.rmtree((scratch / _DETOUR).readlink(), ignore_errors=True)
    for link in (_DETOUR, _OUTPUT):
        (scratch / link).unlink(missing_ok=True)
