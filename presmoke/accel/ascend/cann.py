"""Find CANN and the driver, and read their versions."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

SYSTEM_ROOT = Path("/usr/local/Ascend")
DRIVER_DIR = SYSTEM_ROOT / "driver"
INSTALL_INFO = Path("/etc/ascend_install.info")
RUNTIME_LIBRARIES = ("libacl_rt.so", "libascendcl.so")
SHARED_DEVICE_FILES = ("davinci_manager", "devmm_svm", "hisi_hdc")
"""What the driver puts beside the cards' own device files."""
_TOOLKIT_HOME = "ascend-toolkit/latest"

NOT_FOUND = "found no CANN in ASCEND_HOME_DIR, /usr/local/Ascend or ~/Ascend"
HOW_TO_FIND = "Install CANN, or set ASCEND_HOME_DIR to the directory that holds its set_env.sh"


def setup_scripts(home: Path, environ: Mapping[str, str]) -> tuple[Path | None, Path | None]:
    """The set_env.sh of `home`, and that of an installation in root's or the user's usual place."""
    own = [home / "set_env.sh"] if home == SYSTEM_ROOT / _TOOLKIT_HOME else _scripts_of(home)
    roots = [SYSTEM_ROOT, Path(environ.get("HOME") or os.path.expanduser("~"), "Ascend")]
    homes = [root / name for root in roots for name in ("cann", _TOOLKIT_HOME)]
    usual = (script for each in homes for script in _scripts_of(each))
    return _first_file([*own, SYSTEM_ROOT / "cann/set_env.sh"]), _first_file(usual)


def _scripts_of(home: Path) -> list[Path]:
    """Before CANN 8.5, set_env.sh lies one level above the home, which is called `latest`."""
    above = [home.parent / "set_env.sh"] if home.name == "latest" else []
    return [home / "set_env.sh", *above, home / "bin/setenv.bash"]


def home_of(environ: Mapping[str, str]) -> Path | None:
    """The installation whose set_env.sh made this environment."""
    home = environ.get("ASCEND_HOME_PATH") or environ.get("ASCEND_TOOLKIT_HOME")
    return Path(home) if home else None


def runtime_library(environ: Mapping[str, str]) -> Path | None:
    """The ACL library that a process with this environment would load."""
    directories = [Path(name) for name in environ.get("LD_LIBRARY_PATH", "").split(":") if name]
    return _first_file(directory / name for name in RUNTIME_LIBRARIES for directory in directories)


def toolkit_version(home: Path) -> str | None:
    return _value(home / f"{os.uname().machine}-linux/ascend_toolkit_install.info", "version")


def kernels_version(home: Path) -> str | None:
    """The version of the kernels package, which only CANN 8.5 and later record."""
    return _value(home / f"{os.uname().machine}-linux/ascend_ops_install.info", "version")


def driver_version(install_info: Path = INSTALL_INFO) -> str | None:
    root = _value(install_info, "Driver_Install_Path_Param") or SYSTEM_ROOT
    return _value(Path(root, "driver/version.info"), "Version")


def _first_file(paths: Iterable[Path]) -> Path | None:
    # Path.is_file raises where a directory on the way may not be read.
    return next(filter(os.path.isfile, paths), None)


def _value(file: Path, key: str) -> str | None:
    """The value of `key` in a file of `key=value` lines, if both exist."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return None
    match = re.search(rf"^[ \t]*{key}[ \t]*=(.*)", text, re.MULTILINE)
    return match[1].strip() or None if match else None
