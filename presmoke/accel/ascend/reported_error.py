"""An old import path."""

from presmoke.accel.codes import reported_error as reported_error
