"""Let a keeper ask a Python process for its stacks, even while that is stuck in C code.

It also offers pytest the plugin in `for_pytest`. Stages have this directory on PYTHONPATH, so any
Python may load it, and it must disturb none.
"""

import os
import sys

try:
    import faulthandler

    _signal, _, _path = os.environ["PRESMOKE_STACKS"].partition(":")
    _file = os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    faulthandler.register(int(_signal), _file)
except Exception:
    pass

_here = os.path.dirname(os.path.abspath(__file__))


class _OfferPlugin:
    """Only a process that imports pytest gets to see the plugin. This finder finds nothing."""

    _directory = os.path.join(_here, "for_pytest")

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pytest" and self._directory not in sys.path:
            sys.path.append(self._directory)


if "PRESMOKE_PROGRESS" in os.environ:
    sys.meta_path.insert(0, _OfferPlugin())

# Make way for the module that this one hides. `site` expects the ImportError if there is none.
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
del sys.modules[__name__]
__import__(__name__)
