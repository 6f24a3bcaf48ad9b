"""What a host remembers about a card between runs, in a file beside its lock."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.cards.lock_dir import LockDir, user_name
from presmoke.model.card import Card
from presmoke.util.errors import PresmokeError
from presmoke.util.files import name_for, write_atomically
from presmoke.util.text import one_line

SUSPECT_FOR_S = 24 * 3600
MAX_REASON_CHARS = 300
"""With the evidence of a quarantine, a note must still fit in the first line of its file."""


class Note(Struct, frozen=True, kw_only=True):
    format: int = 1
    disabled: str | None
    """Every note has this key, so one without it is damaged."""
    quarantined_at: float | None = None
    evidence: str = ""

    @property
    def is_suspect(self) -> bool:
        return self.quarantined_at is not None and time.time() - self.quarantined_at < SUSPECT_FOR_S


_BLANK = Note(disabled=None)


class Notes:
    """The lock directory may be cleaned or lost in a reboot, which must enable no card.

    So each user who disables a card, or finds it disabled, keeps a copy of the reason at home.
    """

    def __init__(self, lock_dir: LockDir) -> None:
        self._lock_dir = lock_dir
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        place = name_for(f"{os.uname().nodename}:{lock_dir.path}")
        self._copies = f"{state}/presmoke/disabled-cards/{place}"

    def read(self, card: Card) -> Note:
        """A card whose note cannot be understood counts as disabled."""
        notes = [self._read(f"{name}.note", card) for name in card.lock_names]
        return next((note for note in notes if note.disabled), notes[0])

    def _read(self, name: str, card: Card) -> Note:
        path = self._lock_dir.path / name
        if not os.path.lexists(path):
            return self._restore(name)
        with suppress(msgspec.DecodeError):
            note = msgspec.json.decode(self._lock_dir.read(name), type=Note)
            if note.format == _BLANK.format:
                self._keep_copy(name, note)
                return note
        return Note(
            disabled=f"its note {path} cannot be read, and may have disabled it. "
            f"If the card is sound: presmoke cards enable {card.id}"
        )

    def _keep_copy(self, name: str, note: Note) -> None:
        copy = Path(f"{self._copies}-{name}")
        with suppress(OSError):  # A home may be read-only.
            if note.disabled:
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(copy, note.disabled)
            else:
                copy.unlink(missing_ok=True)

    def _restore(self, name: str) -> Note:
        copy = Path(f"{self._copies}-{name}")
        try:
            note = Note(disabled=copy.read_text(errors="replace") or "disabled")
        except OSError:
            return _BLANK
        with suppress(PresmokeError):
            self._lock_dir.write(name, msgspec.json.encode(note).decode())
        return note

    def quarantine(self, card: Card, evidence: str) -> None:
        note = replace(self.read(card), quarantined_at=time.time(), evidence=evidence[:1000])
        self._write(card, note)

    def acquit(self, card: Card) -> None:
        self._write(card, Note(disabled=self.read(card).disabled))

    def disable(self, card: Card, reason: str = "") -> None:
        text = f"disabled by {user_name()} on {time.strftime('%Y-%m-%d')}"
        if reason := one_line(reason).strip()[:MAX_REASON_CHARS]:
            text += f": {reason}"
        self._write(card, replace(self.read(card), disabled=text))

    def enable(self, card: Card) -> None:
        self._write(card, _BLANK)

    def _write(self, card: Card, note: Note) -> None:
        # Under every name, since a run whose npu-smi fails knows the card by its device file.
        for name in (f"{lock_name}.note" for lock_name in card.lock_names):
            self._lock_dir.write(name, msgspec.json.encode(note).decode())
            self._keep_copy(name, note)
