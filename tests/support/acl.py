"""A stand-in CANN, whose ACL libraries are built from acl.c."""

import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.tools import need

SOURCE = Path(__file__).with_name("acl.c")


def acting(behaviours):
    """The variables that make cards misbehave, as in `acting({1: "hangs"})`. Others are sound.

    A card can be: absent, dead, busy, owned (by another container), hangs (in the addition),
    hangs_at_start, loses_heartbeat, corrupts (a copy), miscomputes, lacks_kernels or
    needs_no_workspace. STAND_IN_CARD sets the behaviour of all cards.
    """
    return {f"STAND_IN_CARD_{card}": behaviour for card, behaviour in behaviours.items()}


def install_cann(home, kernels=True, old=False):
    """Make `home` a CANN with a set_env.sh. A project finds the one in `project.host / "cann"`.

    An `old` one has no libacl_rt.so, and no synchronisation with a timeout.
    """
    need("cc")
    libraries, info = home / "lib64", home / f"{platform.machine()}-linux"
    libraries.mkdir(parents=True)
    info.mkdir()
    runtime = libraries / "libascendcl.so"
    runtime.write_bytes(_build("RUNTIME", "OLD_RUNTIME") if old else _build("RUNTIME"))
    if not old:
        (libraries / "libacl_rt.so").symlink_to(runtime.name)
    (libraries / "libnnopbase.so").write_bytes(_build("TENSORS"))
    (info / "ascend_toolkit_install.info").write_text("package_name=toolkit\nversion=8.5.0\n")
    if kernels:
        (libraries / "libopapi.so").write_bytes(_build("OPERATORS"))
        (info / "ascend_ops_install.info").write_text("version=8.5.1\n")
    (home / "set_env.sh").write_text(
        f"export ASCEND_HOME_PATH={shlex.quote(str(home))}\n"
        'export LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n'
    )
    return home


@cache
def _build(*macros):
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory, "library.so")
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", *(f"-D{macro}" for macro in macros)]
        subprocess.run(["cc", *flags, SOURCE, "-o", library], check=True)
        return library.read_bytes()
