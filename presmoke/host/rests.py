"""An old import path."""

from presmoke.accel.virtual import Virtual

VIRTUAL_BUSY_REST_S = Virtual.busy_rest_s
