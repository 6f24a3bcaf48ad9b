"""What a host remembers about a card between runs, in a file beside its lock."""

import os
import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.cards.lock_dir import LockDir, user_name, write_note
from presmoke.errors import PresmokeError
from presmoke.model.card import Card

SUSPECT_FOR_S = 24 * 3600


class Note(Struct, frozen=True):
    format: int = 1
    disabled: str | None = None
    quarantined_at: float | None = None
    evidence: str = ""

    @property
    def is_suspect(self) -> bool:
        return self.quarantined_at is not None and time.time() - self.quarantined_at < SUSPECT_FOR_S


class Notes:
    def __init__(self, lock_dir: LockDir) -> None:
        self._lock_dir = lock_dir

    def read(self, card: Card) -> Note:
        line = self._lock_dir.read(f"{card.lock_names[0]}.note")
        try:
            return msgspec.json.decode(line, type=Note) if line else Note()
        except msgspec.DecodeError:
            return Note()

    def quarantine(self, card: Card, evidence: str) -> None:
        note = replace(self.read(card), quarantined_at=time.time(), evidence=evidence[:1000])
        self._write(card, note)

    def acquit(self, card: Card) -> None:
        self._write(card, Note(disabled=self.read(card).disabled))

    def disable(self, card: Card) -> None:
        reason = f"disabled by {user_name()} on {time.strftime('%Y-%m-%d')}"
        self._write(card, replace(self.read(card), disabled=reason))

    def enable(self, card: Card) -> None:
        self._write(card, Note())

    def _write(self, card: Card, note: Note) -> None:
        # Under every name, since a run whose npu-smi fails knows the card by its device file.
        for name in (f"{lock_name}.note" for lock_name in card.lock_names):
            descriptor = self._lock_dir.open(name)
            try:
                write_note(descriptor, msgspec.json.encode(note).decode())
            except OSError as error:
                path = self._lock_dir.path / name
                raise PresmokeError(f"cannot write {path}: {error.strerror}") from None
            finally:
                os.close(descriptor)
