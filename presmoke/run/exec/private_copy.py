"""Make a stand-in for the checkout, in which some paths are copies and all the rest are links."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from presmoke.host.output_ledger import Ledgers
from presmoke.model.case import Case

_NOT_LINKED = (".git", ".presmoke")


def make_private_copy(root: Path, copy: Path, paths: Iterable[Path]) -> None:
    """`paths` exist below `root`. A run may be changing them, so what vanishes is left out."""
    _link_entries(root, copy)
    copied: list[Path] = []
    for path in sorted(each.relative_to(root) for each in paths):
        if any(map(path.is_relative_to, copied)):
            continue
        for parent in reversed(path.parents):
            if (copy / parent).is_symlink():
                (copy / parent).unlink()
                _link_entries(root / parent, copy / parent)
        (copy / path).unlink(missing_ok=True)
        with suppress(shutil.Error, FileNotFoundError):
            if (root / path).is_dir():
                shutil.copytree(root / path, copy / path, symlinks=True)
            else:
                shutil.copy2(root / path, copy / path)
        copied.append(path)
    _copy_ledgers(Ledgers(root / ".presmoke"), Ledgers(copy / ".presmoke"))


def moved(case: Case, root: Path, copy: Path) -> Case:
    """The case, with its commands and files in the copy."""

    def move(text: str) -> str:
        return f"{text}/".replace(f"{root}/", f"{copy}/")[:-1]

    commands = {
        stage: replace(each, argv=tuple(map(move, each.argv)), directory=move(each.directory))
        for stage, each in case.commands.items()
    }
    env = {name: move(value) for name, value in case.env.items()}
    return replace(case, commands=commands, env=env, paths=tuple(map(move, case.paths)))


def _link_entries(directory: Path, copy: Path) -> None:
    copy.mkdir(parents=True)
    for name in set(os.listdir(directory)).difference(_NOT_LINKED):
        (copy / name).symlink_to(directory / name)


def _copy_ledgers(ledgers: Ledgers, copy: Ledgers) -> None:
    """With these, what stages wrote is removed from the copy before its build, as in a run."""
    copy.directory.mkdir(parents=True)
    for ledger in filter(Path.is_file, ledgers.directory.glob("*")):
        shutil.copyfile(ledger, copy.directory / ledger.name)
    for session in ledgers.sessions_dir.glob("*"):  # For the copy, each has ended just now.
        (copy.sessions_dir / session.name).mkdir(parents=True)
