"""Get the back end of some cards."""

from collections.abc import Iterable

from presmoke.accel.ascend.backend import Ascend
from presmoke.accel.base import Backend, Environ
from presmoke.accel.virtual import Virtual
from presmoke.model.card import Card, CardChoice, HostInfo

HARDWARE: Backend = Ascend()
"""Use it for what does not depend on the cards of a run: virtual cards imitate its software."""
_VIRTUAL: Backend = Virtual()


def backend_of(cards: Iterable[Card]) -> Backend:
    """A run without cards needs no hardware."""
    return _VIRTUAL if all(card.virtual for card in cards) else HARDWARE


def are_virtual(hosts: Iterable[HostInfo]) -> bool:
    """Whether any of their cards is. Such a run is kept apart from real ones in the history."""
    return any(card.virtual for host in hosts for card in host.cards)


def backend_of_stage(environ: Environ) -> Backend:
    """The back end of the cards of the stage that has this environment."""
    return _VIRTUAL if _VIRTUAL.stage_variables.items() <= environ.items() else HARDWARE


def resolve_choice(choice: CardChoice) -> tuple[Backend, list[int]]:
    """The back end and the ids that a value of --cards stands for."""
    return _VIRTUAL if choice.virtual else HARDWARE, list(choice.ids or range(choice.virtual))
