"""Group locks, and the cleaning of `<opp>/vendors`, where custom operators are installed."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from presmoke.model.events import RunStopped, VendorsCleaning, Warned
from presmoke.model.messages import RequestPaths
from presmoke.settings.load import RUNNERS_DIR, has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree

if TYPE_CHECKING:
    from presmoke.cards.service import CardService

DEFAULT_OPP = "/usr/local/Ascend/cann-9.1.0/opp"
_SAMPLE_PACKAGES = ("customize", "add_custom", "leaky_relu_custom")
"""What asc-devkit's runners install. Other checkouts on the host may have left these too."""
_INSTALLED_PACKAGE = re.compile(r'^\s*npu_op_package\(\s*"?([^\s")]+)[^)]*\bTYPE\s+RUN\b', re.M)
_LOAD_PRIORITY = re.compile(rb"(load_priority[ \t]*=)([^\r\n]*)")


def resolve_group_lock(text: str, environ: Mapping[str, str], root: Path) -> str:
    variables = {**environ, "ASCEND_OPP_PATH": str(opp_path(environ))}
    try:
        return os.path.realpath(root / Template(text).substitute(variables))
    except KeyError as error:
        raise PresmokeError(f'group_lock "{text}": the variable {error} is not set') from None
    except ValueError:
        raise PresmokeError(f'group_lock "{text}": write a dollar sign as $$') from None


class GroupLocks:
    """Leases the `group_lock` paths. Cleans vendors whenever another run may have used it."""

    def __init__(
        self, host: str, settings: Settings, environ: Mapping[str, str], service: "CardService"
    ) -> None:
        self._host = host
        self._settings = settings
        self._service = service
        self._environ = environ
        self._vendors = opp_path(environ) / "vendors"
        self._opp = os.path.realpath(self._vendors.parent)
        self._run_dir: Path | None = None
        """Set if this run cleans vendors."""
        self._for_opp: set[int] = set()

    def request(self, order: RequestPaths) -> None:
        root = self._settings.project_root
        paths = [resolve_group_lock(text, self._environ, root) for text in order.paths]
        if self._opp in paths:
            self._for_opp.add(order.lease)
        self._service.request_paths(order.lease, paths, "a group of cases")

    def before_grant(self, lease: int) -> None:
        is_for_opp = lease in self._for_opp
        if self._run_dir and is_for_opp and self._service[lease].follows_another_run:
            self._remove_packages(self._run_dir)

    def clean_vendors(self, run_dir: Path) -> None:
        """Clean it now, or if another run's group is using it, when our group gets its turn."""
        self._run_dir = run_dir
        lease = self._service.try_path(self._opp, "cleaning vendors")
        if isinstance(lease, str):
            self._report("skip", f"in use by {lease}")
        else:
            self._remove_packages(run_dir)
            self._service.release(lease.id)

    def _remove_packages(self, run_dir: Path) -> None:
        root, vendors = self._settings.project_root, self._vendors
        if reason := why_not_clean(vendors, [root, Path(os.path.expanduser("~")), run_dir]):
            self._report("skip", reason)
            if os.path.lexists(vendors):
                self._service.deliver(Warned(message=f"{vendors} is not cleaned: {reason}"))
            return
        self._report("begin")
        try:
            # Only asc-devkit's preset cleans unasked.
            if has_asc_devkit_layout(root) and not self._settings.came_from_flag("clean_vendors"):
                remove_sample_packages(vendors, root)
            else:
                for entry in list(vendors.iterdir()):
                    remove_tree(entry)
        except OSError as error:
            # Packages that are left could pass for the ones that this run should build.
            reason = f"cannot empty {vendors} ({error}); --no-clean-vendors leaves it alone"
            self._service.deliver(RunStopped(reason=reason))
        else:
            self._report("done")

    def _report(self, phase: str, reason: str = "") -> None:
        where = str(self._vendors)
        event = VendorsCleaning(host=self._host, phase=phase, directory=where, reason=reason)
        self._service.deliver(event)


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
