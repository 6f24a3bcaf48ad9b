"""Empty `<opp>/vendors`, where custom operators are installed, and nothing else."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from presmoke.files import remove_tree

DEFAULT_OPP = "/usr/local/Ascend/cann-9.1.0/opp"


def opp_path(environ: Mapping[str, str]) -> Path:
    if given := environ.get("ASCEND_OPP_PATH"):
        return Path(given)
    home = environ.get("ASCEND_HOME_PATH")
    return Path(f"{home}/opp" if home and os.path.isdir(f"{home}/opp") else DEFAULT_OPP)


def why_not_clean(vendors: Path, precious: Iterable[Path]) -> str | None:
    """`precious` are paths that must survive, such as the checkout."""
    if not vendors.is_absolute():
        return "the path is not absolute"
    if vendors.is_symlink():
        return "it is a symlink, which is not followed"
    if not vendors.is_dir():
        return "it does not exist"
    real = vendors.resolve()
    if real.parent == Path("/"):
        return "the opp path is the root directory"
    inside = [path for path in precious if path.resolve().is_relative_to(real)]
    return f"it holds {inside[0]}" if inside else None


def empty_directory(directory: Path) -> None:
    for entry in list(directory.iterdir()):
        remove_tree(entry)
