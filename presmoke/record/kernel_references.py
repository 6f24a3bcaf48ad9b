"""Gather what the reports hold kernels against, so that the journal alone can redraw them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from presmoke.errors import PresmokeError
from presmoke.model.case import CaseKey
from presmoke.model.events import Event, HostJoined, ProfileAnalysed, RunStarted
from presmoke.model.profile import EarlierTimings, KernelReference, KernelTimings
from presmoke.record.history import History

RUNS_IN_A_TREND = 30


def kernel_references(
    events: Sequence[Event], history: History, baselines: Mapping[CaseKey, KernelTimings]
) -> dict[CaseKey, KernelReference]:
    """For each profiled case that has a baseline or earlier timings."""
    start = next(event for event in events if isinstance(event, RunStarted))
    keys = sorted({event.key for event in events if isinstance(event, ProfileAnalysed)})
    hosts = (event.info for event in events if isinstance(event, HostJoined))
    virtual = any(card.virtual for host in hosts for card in host.cards)
    earlier: dict[CaseKey, tuple[EarlierTimings, ...]] = {}
    with suppress(PresmokeError):  # Adding this run to the history warns of the same trouble.
        earlier = history.kernels(keys, start, virtual, RUNS_IN_A_TREND) if keys else {}
    return {
        key: KernelReference(baselines.get(key), earlier.get(key, ()))
        for key in keys
        if key in baselines or earlier.get(key)
    }
