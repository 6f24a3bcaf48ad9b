"""Give up on cards that do not come free."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from presmoke.model.events import Waiting

if TYPE_CHECKING:
    import asyncio


class WaitLimit:
    """Limits how long a run may have work to do and no card to do it on."""

    def __init__(self, limit: float, setting: str = "--card-wait-timeout") -> None:
        self.limit = limit
        self.obstacle: Waiting | None = None
        """The latest news of who holds what the run needs."""
        self._setting = setting
        self._timer: asyncio.TimerHandle | None = None

    @property
    def reason(self) -> str:
        """The message for a wait that was given up."""
        last = self.obstacle
        held = f"; {last.resource} is held by {last.holder}" if last else ""
        return f"no card came free within the {self._setting} of {self.limit:g} s{held}"

    def watch(
        self, loop: "asyncio.AbstractEventLoop", is_starved: bool, give_up: Callable[[], object]
    ) -> None:
        """Call `give_up` once the run has been starved for `limit` seconds without a break."""
        if is_starved and self._timer is None:
            self._timer = loop.call_later(self.limit, give_up)
        elif not is_starved and self._timer is not None:
            self._timer.cancel()
            self._timer = None
