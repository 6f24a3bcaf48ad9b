"""Which workers are on which cards, and where there is room for another."""

from collections import defaultdict
from collections.abc import Sequence

from presmoke.blame.judge import Choices
from presmoke.pytest_plugin.workers.worker_state import Worker, WorkerPhase

Cards = tuple[int, ...]


class Occupancy:
    """A worker is a neighbour from its start to its end, since an idle one holds memory too."""

    def __init__(self, workers: Sequence[Worker], workers_per_card: int) -> None:
        """`workers` is kept up to date by the caller."""
        self._workers = workers
        self._capacity: dict[int, int] = defaultdict(lambda: workers_per_card)
        self.shares_cards = workers_per_card > 1

    def on(self, cards: Cards) -> list[Worker]:
        return [worker for worker in self._workers if any(card in cards for card in worker.cards)]

    def neighbours(self, worker: Worker) -> list[Worker]:
        return [w for w in self.on(worker.cards) if w is not worker] if self.shares_cards else []

    def staying_on(self, cards: Cards) -> list[Worker]:
        return [worker for worker in self.on(cards) if worker.state is not WorkerPhase.LEAVING]

    def with_room(self, choices: Choices, is_alone: bool) -> Choices:
        """The choices on which a worker can start now, the least shared first."""
        free = (cards for cards in choices if self._has_room(cards, is_alone))
        return tuple(sorted(free, key=lambda cards: len(self.on(cards))))

    def easiest_to_empty(self, choices: Choices) -> Cards:
        """The choice from which the fewest workers would have to leave."""
        return min(choices, key=lambda cards: len(self.staying_on(cards)))

    def note_neighbours(self) -> None:
        """Call it when a worker or an attempt has begun."""
        for worker in filter(self.neighbours, self._workers):
            worker.had_neighbours = True
            if worker.attempt:
                worker.attempt.had_neighbours = True

    def lower_capacity(self, card: int) -> int:
        """Allow one worker fewer on the card. Returns how many it may now have."""
        self._capacity[card] = max(1, self._capacity[card] - 1)
        return self._capacity[card]

    def _has_room(self, cards: Cards, is_alone: bool) -> bool:
        """Only workers of one card share it, since collectives would clash on the card's ports."""
        others = self.on(cards)
        can_share = all(len(each) == 1 for each in (cards, *(other.cards for other in others)))
        return len(others) < (self._capacity[cards[0]] if can_share and not is_alone else 1)
