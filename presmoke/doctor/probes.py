"""Run the probe on every card at once, each under its lock."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from presmoke.accel.ascend.codes import RUNTIME_CODES, deciding_group, find_codes
from presmoke.accel.ascend.probe import COPY_ONLY, probe_command
from presmoke.accel.ascend.variables import device_variables
from presmoke.cards.lock_dir import LockDir, user_name
from presmoke.cards.locks import SharedLock
from presmoke.doctor.check import Check, Severity
from presmoke.doctor.installation import FREE_THE_CARDS
from presmoke.host.environment import find_bash
from presmoke.keeper.client import Keepers
from presmoke.keeper.protocol import Outcome
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.model.card import Card
from presmoke.model.outcome import CodeGroup, Ending
from presmoke.settings.table import Settings

_EVERY_CARD_FAILS = (
    "Every card fails, so suspect the host or the probe: check that the driver, CANN and its "
    "kernels package suit each other and the chip"
)


class Probes:
    def __init__(self, keepers: Keepers, settings: Settings, environ: Mapping[str, str]) -> None:
        self._keepers = keepers
        self._settings = settings
        self._environ = environ
        self._lock_dir = LockDir(settings.card_lock_dir)
        self.outputs: dict[int, str] = {}
        """What the probe printed, by card. It may hold secrets."""

    def check(self, cards: Sequence[Card]) -> list[Check]:
        settings, environ = self._settings, self._environ
        command = probe_command(
            settings.probe, settings.probe_timeout, cards, environ, find_bash(environ)
        )
        if command is None:
            if settings.probe == "auto" and not cards[0].virtual:
                return [
                    Check("probe", Severity.WARN, "not run without CANN", "See the check of CANN")
                ]
            return [Check("probe", Severity.OK, "these settings ask for none")]
        with ThreadPoolExecutor(len(cards)) as threads:
            try:
                checks = list(threads.map(lambda card: self._check_card(command, card), cards))
            finally:
                self._keepers.stop_all(at_once=True)  # Or Ctrl-C would wait for a card that hangs.
        if len(checks) > 1 and all(check.status is Severity.FAIL for check in checks):
            return [replace(check, fix=_EVERY_CARD_FAILS) for check in checks]
        return checks

    def _check_card(self, command: Sequence[str], card: Card) -> Check:
        lock = SharedLock(self._lock_dir, card.lock_names)
        if not lock.take():
            detail = f"not run, since the card is leased to {lock.holder}"
            return Check(_name(card), Severity.WARN, detail, "Try again when that run has ended")
        try:
            lock.sign(f"pid {os.getpid()} of {user_name()} (presmoke doctor)")
            output, outcome = self._keepers.capture(
                command,
                {**self._environ, **device_variables([card])},
                self._settings.probe_timeout,
                directory=str(self._settings.project_root),
                locks=lock.descriptors,
                masks_secrets=False,  # The bundle names the variables whose values it hides.
            )
        finally:
            lock.give_back()
        self.outputs[card.id] = output.decode(errors="replace")
        masked = mask_text(self.outputs[card.id], secrets_in(self._environ))
        return _judge(card, masked, outcome, self._settings.probe_timeout)


def _name(card: Card) -> str:
    return f"probe of card {card.id}"


def _judge(card: Card, output: str, outcome: Outcome, timeout: float) -> Check:
    name, last_line = _name(card), output.strip().rpartition("\n")[2]
    if outcome.ending == Ending.EXITED and outcome.rc == 0:
        if COPY_ONLY in last_line:
            return Check(
                name, Severity.WARN, last_line, "Install CANN's kernels package for this chip"
            )
        return Check(name, Severity.OK, last_line or "passed")

    codes = find_codes(output)
    how = outcome.problem or f"exit code {outcome.rc}"
    if outcome.ending == Ending.TIMED_OUT:
        how = f"no answer within {timeout:g} s"
    meanings = [f"{code}: {RUNTIME_CODES[code].meaning}" for code in codes]
    detail = "; ".join(filter(None, [how, last_line, *meanings]))
    if deciding_group(codes) is CodeGroup.BUSY:
        fix = f"Try again when the program on it has ended. If that does not help: {FREE_THE_CARDS}"
        return Check(name, Severity.WARN, f"the card is busy: {detail}", fix)
    fix = f"Have the card reset or repaired. Until then: presmoke cards disable {card.id}"
    return Check(name, Severity.FAIL, detail, fix)
