"""An old import path."""

from presmoke.cards.service import VIRTUAL_BUSY_REST_S as VIRTUAL_BUSY_REST_S
