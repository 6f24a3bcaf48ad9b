"""Start the installed `presmoke` command.

This module lies outside the package, since PYTHONPATH may hold another package of the same name:
asc-devkit's docs set it to `scripts`, which has one.
"""

import os
import sys
from importlib.machinery import PathFinder


def main() -> int:
    home = os.path.dirname(os.path.realpath(__file__))
    # The variable stays as it is, for the cases.
    sys.path[:] = [
        entry for entry in sys.path if os.path.realpath(entry) == home or not _shadows(entry)
    ]
    from presmoke import cli

    return cli.main()


def _shadows(directory: str) -> bool:
    found = PathFinder.find_spec("presmoke", [directory])
    return bool(found and found.origin)  # A directory without __init__.py loses to any package.
