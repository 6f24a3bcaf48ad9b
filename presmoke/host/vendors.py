"""Remove packages from `<opp>/vendors`, where custom operators are installed."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from presmoke.settings.load import RUNNERS_DIR
from presmoke.util.files import remove_tree

DEFAULT_OPP = "/usr/local/Ascend/cann-9.1.0/opp"
_SAMPLE_PACKAGES = ("customize", "add_custom", "leaky_relu_custom")
"""What asc-devkit's runners install. Other checkouts on the host may have left these too."""
_INSTALLED_PACKAGE = re.compile(r'^\s*npu_op_package\(\s*"?([^\s")]+)[^)]*\bTYPE\s+RUN\b', re.M)
_LOAD_PRIORITY = re.compile(rb"(load_priority[ \t]*=)([^\r\n]*)")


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


def remove_sample_packages(vendors: Path, root: Path) -> None:
    """Remove what the samples of the checkout `root` install, and leave everyone else's."""
    present = {entry.name for entry in vendors.iterdir()}
    own = set(_SAMPLE_PACKAGES)
    if present - own - {"config.ini"}:
        own.update(_declared_packages(root))
    for name in own & present:
        remove_tree(vendors / name)
    _unlist(vendors / "config.ini", own)


def _declared_packages(root: Path) -> Iterator[str]:
    """The packages that the CMake files of the samples with a runner build for installation."""
    runners = root / RUNNERS_DIR
    for runner in runners.rglob("run.sh"):
        sample = root / "examples" / runner.parent.relative_to(runners)
        for file in (*sample.glob("CMakeLists.txt"), *sample.glob("*/CMakeLists.txt")):
            text = file.read_text(errors="replace")
            for name in _INSTALLED_PACKAGE.findall(text):
                variable = re.escape(name.removeprefix("${").removesuffix("}"))
                if not name.startswith("$"):
                    yield name
                elif value := re.search(rf'^\s*set\(\s*{variable}\s+"?([\w.-]+)', text, re.M):
                    yield value[1]
                elif file.parent != sample:  # The sample passes a subproject its directory's name.
                    yield file.parent.name


def _unlist(config: Path, names: Collection[str]) -> None:
    """Take packages out of `load_priority`. The file is written in place, to keep its owner."""
    if config.is_symlink() or not config.is_file():
        return

    def without_names(line: re.Match[bytes]) -> bytes:
        kept = [name for name in line[2].split(b",") if os.fsdecode(name.strip()) not in names]
        return line[1] + b",".join(kept)

    old = config.read_bytes()
    new = _LOAD_PRIORITY.sub(without_names, old)
    if new != old and re.fullmatch(rb"\s*load_priority\s*=[\s,]*", new):
        config.unlink()
    elif new != old:
        config.write_bytes(new)
