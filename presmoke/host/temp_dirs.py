"""An old import path."""

from presmoke.host.workspace import TempDirs as TempDirs
