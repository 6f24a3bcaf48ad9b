"""`trace.json`, in the Chrome trace format that Perfetto opens."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from presmoke.model.events import CardQuarantined, RunResumed, RunStopped, Sampled
from presmoke.record.cost import slots_per_card
from presmoke.record.journal import encode_json
from presmoke.record.run import Attempt, CaseResult, RunRecord, Step

TRACE_FORMAT = 1
EVENTS_TO_A_LINE = 100

_Event = dict[str, object]


def trace_json(record: RunRecord) -> Iterator[bytes]:
    about = {"format": TRACE_FORMAT, "run_id": record.start.run_id, "virtual": record.is_virtual}
    yield b'{"displayTimeUnit":"ms","otherData":%s,"traceEvents":[' % encode_json(about)
    separator = b"\n"
    events = _Trace(record).events()
    while batch := list(islice(events, EVENTS_TO_A_LINE)):
        yield separator + encode_json(batch)[1:-1]
        separator = b",\n"
    yield b"\n]}\n"


class _Trace:
    """A host is a process. A card is a thread, and so is each stage at a time off the cards."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._pids = {host: pid for pid, host in enumerate(record.hosts, 1)}
        self._tids: dict[tuple[str, str], int] = {}
        self._lanes_free_at: dict[tuple[str, int | None], list[int]] = defaultdict(list)

    def events(self) -> Iterator[_Event]:
        record = self._record
        for host, pid in self._pids.items():
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": host}}
        for host, card_id in record.cards:
            for slot in range(slots_per_card(record, host)):
                self._slot_tid(host, card_id, slot)
        slices = [(r, a, step) for r in record.results for a in r.attempts for step in a.steps]
        for each in sorted(slices, key=lambda each: each[2].started):
            yield from self._slices(*each)
        yield from self._moments()
        for (host, name), tid in self._tids.items():
            thread = {"ph": "M", "pid": self._pids.get(host, 0), "tid": tid}
            yield {**thread, "name": "thread_name", "args": {"name": name}}
            yield {**thread, "name": "thread_sort_index", "args": {"sort_index": tid}}

    def _slices(self, result: CaseResult, attempt: Attempt, step: Step) -> Iterator[_Event]:
        if not step.command:
            return
        start = self._microseconds(step.started)
        end = self._microseconds(step.started + step.duration_s if step.end else attempt.ended)
        for card_id in step.cards or (None,):
            yield {
                "ph": "X",
                "name": result.case.label
                if step.cards
                else f"{step.stage.value} {result.case.label}",
                "cat": step.stage.value,
                "ts": start,
                "dur": max(0, end - start),
                "pid": self._pids.get(attempt.host, 0),
                "tid": self._free_lane(attempt.host, card_id, start, end),
                "args": {
                    "attempt": attempt.number,
                    "rc": step.rc,
                    "status": attempt.status,
                    "purpose": attempt.purpose,
                    "alone": attempt.is_alone,
                },
            }

    def _free_lane(self, host: str, card_id: int | None, start: int, end: int) -> int:
        """A thread that is free for this slice. Perfetto drops slices that overlap on one."""
        lanes = self._lanes_free_at[host, card_id]
        lane = next((n for n, free_at in enumerate(lanes) if free_at <= start), len(lanes))
        lanes[lane : lane + 1] = [end]
        if card_id is None:
            return self._tid(host, f"cpu {lane + 1}")
        return self._slot_tid(host, card_id, lane)

    def _slot_tid(self, host: str, card_id: int, slot: int) -> int:
        is_shared = slot > 0 or slots_per_card(self._record, host) > 1
        return self._tid(host, f"card {card_id}" + (f" slot {slot + 1}" if is_shared else ""))

    def _moments(self) -> Iterator[_Event]:
        for event in self._record.events:
            if isinstance(event, Sampled):
                yield from self._counters(event)
            elif isinstance(event, CardQuarantined):
                tid = self._slot_tid(event.host, event.card, 0)
                where = {"s": "t", "pid": self._pids.get(event.host, 0), "tid": tid}
                yield {**self._instant("quarantined", event.time, event.evidence), **where}
            elif isinstance(event, RunStopped):
                yield self._instant("stopped", event.time, event.reason)
            elif isinstance(event, RunResumed):
                yield self._instant("resumed", event.time, "--resume")

    def _instant(self, name: str, time: float, why: str) -> _Event:
        at = self._microseconds(time)
        return {"ph": "i", "name": name, "ts": at, "s": "g", "pid": 0, "args": {"why": why}}

    def _counters(self, sample: Sampled) -> Iterator[_Event]:
        values: dict[str, dict[str, float | None]] = {
            "host": {"load": sample.load, "cpu_percent": sample.cpu_percent}
        }
        for card in sample.cards:
            names = ("utilisation", "memory_used_mb", "power_w")
            values[f"card {card.id}"] = {name: getattr(card, name) for name in names}
        at, pid = self._microseconds(sample.time), self._pids.get(sample.host, 0)
        for name, figures in values.items():
            if known := {key: value for key, value in figures.items() if value is not None}:
                yield {"ph": "C", "name": name, "ts": at, "pid": pid, "args": known}

    def _tid(self, host: str, name: str) -> int:
        # Perfetto takes a thread with its process's number for the main one.
        return self._tids.setdefault((host, name), len(self._pids) + len(self._tids) + 1)

    def _microseconds(self, time: float) -> int:
        return max(0, round((time - self._record.start.time) * 1e6))
