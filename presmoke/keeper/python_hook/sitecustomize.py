"""Let a keeper ask a Python process for its stacks, even while that is stuck in C code.

Stages have this directory on PYTHONPATH, so any Python may load it, and it must disturb none.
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

# Make way for the module that this one hides. `site` expects the ImportError if there is none.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
del sys.modules[__name__]
__import__(__name__)
