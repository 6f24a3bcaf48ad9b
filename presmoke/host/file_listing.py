"""List the files of an output location, so that two listings show what a stage wrote."""

import os
import stat
from collections.abc import Container
from typing import NamedTuple

from presmoke.model.locations import Extent

_CACHES = (b"__pycache__", b".pytest_cache", b".git")


class Entry(NamedTuple):
    changed_ns: int
    """The ctime, which no program can set. It also shows a file that came and went."""
    modified_ns: int
    size: int
    """The size and the mtime identify a file's content, also in a copy of the checkout."""
    is_directory: bool


Listing = dict[bytes, Entry]
"""The entries by their path below the location, which begins with a slash or is empty."""


class TooManyFiles(Exception):
    pass


def list_files(path: bytes, extent: Extent, others: Container[bytes], limit: float) -> Listing:
    """List the location, less the directories in `others`. Links are not followed."""
    listing: Listing = {}
    try:
        top = _entry(os.lstat(path) if extent is Extent.FILE else os.stat(path))
    except (OSError, ValueError):
        return listing
    if top.is_directory == (extent is Extent.TREE):
        listing[b""] = top
    pending = [b""] if extent is not Extent.FILE else []
    while pending:
        parent = pending.pop()
        try:
            with os.scandir(path + parent) as children:
                for child in children:
                    if len(listing) > limit:
                        raise TooManyFiles
                    name = b"%s/%s" % (parent, child.name)
                    if child.name in _CACHES or child.path in others:
                        if parent in listing:  # Its making is no write of the case's.
                            listing[parent] = listing[parent]._replace(changed_ns=0)
                    elif not child.is_dir(follow_symlinks=False):
                        listing[name] = _entry(child.stat(follow_symlinks=False))
                    elif extent is Extent.TREE:
                        listing[name] = _entry(child.stat(follow_symlinks=False))
                        pending.append(name)
        except FileNotFoundError:  # A case that shares the directory has just removed something.
            pending += [parent] if os.path.isdir(path + parent) else []
        except OSError:
            continue
    return listing


def changes(before: Listing, after: Listing) -> list[bytes]:
    """The paths that were made, changed or removed."""
    changed = [
        name
        for name, entry in after.items()
        if name not in before or (entry != before[name] and entry.changed_ns)
    ]
    return changed + [name for name in before if name not in after]


def _entry(status: os.stat_result) -> Entry:
    if stat.S_ISDIR(status.st_mode):
        return Entry(status.st_ctime_ns, 0, 0, True)
    return Entry(status.st_ctime_ns, status.st_mtime_ns, status.st_size, False)
