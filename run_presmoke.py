#!/usr/bin/env python3
"""Run presmoke from this checkout. The first start sets up `.venv` beside this file."""

# Any Python must be able to parse this file, to reach the message about its version.
import os
import sys

if sys.version_info < (3, 10):  # noqa: UP036
    found = sys.executable + " is " + sys.version.split()[0]
    sys.stderr.write("error: presmoke needs Python 3.10 or newer, and " + found + "\n")
    sys.exit(2)

if __name__ == "__main__":
    script = os.path.realpath(__file__)
    home = os.path.dirname(script)
    if "presmoke" in sys._xoptions:  # The launcher has entered the environment.
        from presmoke.cli import main

        sys.exit(main(sys.argv[1:], home=home))

    sys.path.insert(0, home)
    from presmoke.bootstrap.launcher import enter

    enter(script, sys.argv[1:])
