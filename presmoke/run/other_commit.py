"""The process of a run at another commit, as `presmoke.compare.runner` starts it."""

import pickle
import sys
from pathlib import Path

from presmoke.host.environment import callers_environment
from presmoke.keeper.client import Keepers
from presmoke.report.console import Console
from presmoke.run.gate import Gate
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupted, Interrupts


def main(settings_file: str) -> int:
    """If the run cannot begin, the last line that it prints says why."""
    interrupts = Interrupts()
    interrupts.install()
    settings = pickle.loads(Path(settings_file).read_bytes())
    try:
        with Keepers() as keepers:
            environ = callers_environment()
            gate = Gate(settings, environ, ["presmoke"], keepers, Console(), interrupts)
            return gate.run().exit_code
    except (PresmokeError, OSError, Interrupted) as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        return 2
