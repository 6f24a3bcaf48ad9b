"""An old import path."""

from presmoke.cards.memory import SHORTEST_COOLING_S as SHORTEST_COOLING_S
