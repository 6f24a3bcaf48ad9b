"""The panel at the foot of a terminal: a line for each card, and the progress."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from presmoke.model.case import Stage
from presmoke.record.run import CardRecord
from presmoke.report.console.output import Line, Output, Span, spans
from presmoke.report.console.progress import Running, RunProgress
from presmoke.util.text import abridged, duration

BAR_CELLS = 20
NARROWEST_WITH_A_BAR = 72
_STAGE_NAMES = {Stage.CLEAN: "building", Stage.BUILD: "building", Stage.RUN: "running"}


class Panel:
    """Lines to print wait for the next `refresh`, so that a burst of them costs one redraw."""

    def __init__(self, output: Output, progress: RunProgress) -> None:
        self._progress = progress
        self._waiting: list[Line] = []
        self._console = Console(
            file=cast("IO[str]", _RichStream(output)),
            force_terminal=True,
            color_system="standard" if output.has_colour else None,
        )
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        self._console.show_cursor()  # After a SIGKILL, nobody would bring it back.

    def print(self, lines: Iterable[Line]) -> None:
        self._waiting += lines

    def refresh(self, now: float) -> None:
        width, height = self._console.size
        rows = [*self._cpu_row(), self._progress_row(now, width)]
        for row in rows:
            row.truncate(width - 1, overflow="crop")
        cards = self._card_table(now, width - 1, max(1, height // 2))
        self._live.update(Group(Text(), *cards, *rows), refresh=not self._waiting)
        self._flush()

    def close(self) -> None:
        self._live.stop()
        self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._console.print(Text("\n").join(map(_text, self._waiting)), soft_wrap=True)
            self._waiting = []

    def _card_table(self, now: float, width: int, height: int) -> Iterator[Table | Text]:
        record = self._progress.record
        on_card: dict[tuple[str, int], list[Running]] = defaultdict(list)
        for running in self._progress.running.values():
            for card_id in running.start.cards:
                on_card[running.start.host, card_id].append(running)
        cards = {
            f"{host} card {card_id}" if len(record.hosts) > 1 else f"card {card_id}": card
            for (host, card_id), card in list(record.cards.items())
            if (host, card_id) in on_card or not (card.card.spare or card.card.excluded)
        }
        shown = list(cards)[: height if len(cards) <= height else height - 1]
        table = Table.grid(Column(style="cyan", no_wrap=True), Column(no_wrap=True), padding=(0, 1))
        room = width - 1 - max(map(len, shown), default=0)
        for name in shown:
            card = cards[name]
            table.add_row(
                _text([name]), _activity(card, on_card[card.host, card.card.id], now, room)
            )
        yield table
        yield from (Text(more, "dim") for more in abridged(list(cards), len(shown))[len(shown) :])

    def _cpu_row(self) -> Iterator[Text]:
        stages = (r.start for r in self._progress.running.values() if not r.start.cards)
        names = Counter(
            _STAGE_NAMES.get(start.stage, "verifying")
            for start in stages
            if start.stage is not Stage.CLEANUP
        )
        if names:
            doing = ", ".join(f"{number} {name}" for name, number in sorted(names.items()))
            yield _text([Span("CPUs   ", "cyan"), doing])

    def _progress_row(self, now: float, width: int) -> Text:
        filled = BAR_CELLS * self._progress.done // max(1, self._progress.total)
        bar = ["[", Span("=" * filled, "green"), " " * (BAR_CELLS - filled), "] "]
        return _text([*(bar if width >= NARROWEST_WITH_A_BAR else ()), *self._progress.line(now)])


def _activity(card: CardRecord, stages: list[Running], now: float, room: int) -> Text:
    if not stages:
        return Text("idle", "dim") if card.state == "ok" else Text(card.state, "red")
    first = stages[0]
    age = duration(max(0.0, now - first.start.time))
    clock = Text(f"{age:>7} ", "yellow" if first.notices else "dim")
    label = _text([", ".join(running.label for running in stages)])
    if label.cell_len > (room := room - clock.cell_len):
        # Ids differ at their end.
        while label.plain and label.cell_len > room - 3:
            label = label[max(1, (label.cell_len - room + 3) // 2) :]
        label = Text("...") + label
    return Text() + clock + label


def _text(line: Line) -> Text:
    return Text.assemble(*spans(line))


class _RichStream:
    """The stream as rich needs it. A terminal that hangs up must not end the run."""

    def __init__(self, output: Output) -> None:
        self.write = output.write
        self.encoding = output.stream.encoding

    def flush(self) -> None:
        """Do nothing, since `write` flushes."""
