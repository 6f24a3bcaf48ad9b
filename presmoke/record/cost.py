"""What a run used, and what that cost. A host is paid for whether or not its cards work."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from presmoke.model.events import HostJoined
from presmoke.model.outcome import Ending
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord

DEAREST_CASES = 5


class Share(Struct, frozen=True):
    card_hours: float
    amount: float | None
    """None without a price."""


class Cost(Struct, frozen=True):
    """The cases' shares and `idle` add up to `total`. `timeouts` is a part of the cases'."""

    price_per_hour: float | None
    currency: str | None
    host_hours: float
    total: Share
    idle: Share
    timeouts: Share
    dearest: list[tuple[CaseResult, Share]]


def cost_of(record: RunRecord, cards: Sequence[CardRecord]) -> Cost:
    """The price is split by time on `cards`; in a run without any, by time in stages."""
    options, on_hosts = record.start.options, host_seconds(record)
    used: dict[CaseResult, float] = {}
    timed_out = 0.0
    for result in record.results:
        for attempt in result.attempts:
            part = _part_of_card(record, attempt)
            for step in attempt.steps:
                seconds = step.duration_s * (len(step.cards) * part if cards else 1)
                used[result] = used.get(result, 0.0) + seconds
                timed_out += seconds if step.end and step.end.ending is Ending.TIMED_OUT else 0
    busy = sum(used.values())
    available = max(busy, sum(on_hosts.get(card.host, 0.0) for card in cards))
    host_hours = sum(on_hosts.values()) / 3600
    price = None if options.price_per_hour is None else options.price_per_hour * host_hours

    def share(seconds: float) -> Share:
        amount = None if price is None else price * seconds / (available or 1)
        return Share(seconds / 3600 if cards else 0.0, amount)

    dearest = Counter(used).most_common(DEAREST_CASES)
    return Cost(
        price_per_hour=options.price_per_hour,
        currency=options.currency,
        host_hours=host_hours,
        total=Share(share(available).card_hours, price),
        idle=share(available - busy),
        timeouts=share(timed_out),
        dearest=[(result, share(seconds)) for result, seconds in dearest if seconds],
    )


def slots_per_card(record: RunRecord, host: str) -> int:
    info = record.hosts.get(host)
    return info.slots.npu_slots or 1 if info else 1


def _part_of_card(record: RunRecord, attempt: Attempt) -> float:
    """How much of each of its cards an attempt kept from others: one slot, or all of them."""
    return 1 if attempt.is_alone else 1 / slots_per_card(record, attempt.host)


@lru_cache(maxsize=1)
def card_seconds(record: RunRecord) -> dict[tuple[str, int], float]:
    """How long each card was in use, with an attempt that shared it counted for its part."""
    seconds: dict[tuple[str, int], float] = defaultdict(float)
    for result in record.results:
        for attempt in result.attempts:
            part = _part_of_card(record, attempt)
            for step in attempt.steps:
                for card in step.cards:
                    seconds[attempt.host, card] += step.duration_s * part
    return seconds


@lru_cache(maxsize=1)
def host_seconds(record: RunRecord) -> dict[str, float]:
    """From each joining to the host's last word, which leaves out pauses and other shards."""
    seconds = dict.fromkeys(record.hosts, 0.0)
    last_heard: dict[str, float] = {}
    for event in record.events:
        host = getattr(event, "host", "")
        if host in seconds:
            if not isinstance(event, HostJoined):
                seconds[host] += max(0.0, event.time - last_heard.get(host, event.time))
            last_heard[host] = event.time
    return seconds
