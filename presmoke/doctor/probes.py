"""Have the card service probe every card at once, and say what each result means."""

import asyncio
import socket
from contextlib import closing

from msgspec.structs import replace

from presmoke.accel.codes import meanings_of
from presmoke.cards.pool import Inventory
from presmoke.cards.service import CardService, ProbeResult
from presmoke.keeper.client import Keepers
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.model.check import FREE_THE_CARDS, Check, Severity
from presmoke.model.messages import RunProbe
from presmoke.model.outcome import Ending, Status
from presmoke.settings.table import Settings

_EVERY_CARD_FAILS = (
    "Every card fails, so suspect the host or the probe: check that the driver, CANN and its "
    "kernels package suit each other and the chip"
)


def check_cards(
    keepers: Keepers, settings: Settings, found: Inventory
) -> tuple[list[Check], dict[int, str]]:
    """The checks, and what the probe printed on each card. That output may hold secrets."""
    if found.probe is None:
        if settings.probe == "auto" and (runtime := found.pool.backend.runtime):
            fix = f"See the check of {runtime}"
            return [Check("probe", Severity.WARN, f"not run without {runtime}", fix)], {}
        return [Check("probe", Severity.OK, "these settings ask for none")], {}
    host, outputs = socket.gethostname(), dict[int, str]()

    async def check(card: int) -> Check:
        name, lease = f"probe of card {card}", service.try_card(card, "presmoke doctor")
        if isinstance(lease, str):
            detail = f"not run, since the card is leased to {lease}"
            return Check(name, Severity.WARN, detail, "Try again when that run has ended")
        result = await service.probe(RunProbe(host, card, lease.id), None)
        service.release(lease.id)
        outputs[card] = result.outcome.captured.decode(errors="replace")
        masked = mask_text(outputs[card], secrets_in(found.environ))
        return _explain(name, result, masked.strip().rpartition("\n")[2], settings.probe_timeout)

    async def check_all() -> list[Check]:
        return await asyncio.gather(*(check(c.id) for c in found.pool.cards if not c.excluded))

    with closing(CardService(host, settings, found, Jobs(keepers))) as service:
        try:
            checks = asyncio.run(check_all())
        finally:
            keepers.stop_all(at_once=True)  # Or Ctrl-C would wait for a card that hangs.
    if len(checks) > 1 and all(each.status is Severity.FAIL for each in checks):
        checks = [replace(each, fix=_EVERY_CARD_FAILS) for each in checks]
    return checks, outputs


def _explain(name: str, result: ProbeResult, last_line: str, timeout: float) -> Check:
    event, outcome, is_partial = result
    if is_partial:
        return Check(name, Severity.WARN, last_line, "Install CANN's kernels package for this chip")
    if event.status is Status.PASS:
        return Check(name, Severity.OK, last_line or "passed")
    how = outcome.problem or f"exit code {outcome.rc}"
    if outcome.ending == Ending.TIMED_OUT:
        how = f"no answer within {timeout:g} s"
    meanings = [f"{code}: {text}" for code, (_, text) in meanings_of(outcome.codes).items()]
    detail = "; ".join(filter(None, [how, last_line, *meanings]))
    if outcome.ending == Ending.INTERRUPTED:
        return Check(name, Severity.FAIL, detail, "That says nothing about the card: try again")
    if event.status is Status.SKIP:
        fix = f"Try again when the program on it has ended. If that does not help: {FREE_THE_CARDS}"
        return Check(name, Severity.WARN, f"the card is busy: {detail}", fix)
    fix = f"Have the card reset or repaired. Until then: presmoke cards disable {event.card}"
    return Check(name, Severity.FAIL, detail, fix)
