"""Where every event of a run goes: to the journal, the record and the console."""

from collections.abc import Callable

from msgspec.structs import replace

from presmoke.model.events import AttemptFinished, Event
from presmoke.record.fold import RecordBuilder
from presmoke.record.journal import Journal


class Recorder:
    def __init__(self, journal: Journal, show: Callable[[Event], None] | None = None) -> None:
        """The journal holds at least its first event."""
        self.journal = journal
        self.builder = RecordBuilder(journal.path.parent, journal.events)
        self._show = show

    def note_quietly(self, event: Event) -> Event:
        event = self.journal.append(event)
        self.builder.apply(event)
        return event

    def note(self, event: Event) -> None:
        event = self.note_quietly(event)
        if self._show:
            self._show(event)

    def with_directory(self, event: AttemptFinished) -> AttemptFinished:
        case = self.builder.results[event.key].case
        directory = self.builder.directories.name(case, event.attempt, event.host, event.cards)
        return replace(event, directory=directory)
