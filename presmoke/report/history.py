"""What `history` prints for people."""

import time
from collections.abc import Iterable, Iterator, Sequence

from presmoke.model.case import case_label
from presmoke.record.history_trends import BlamedCard, BrokenCase, CaseTrend, PastResult, Trends
from presmoke.report.console.output import Line, Span, table_lines
from presmoke.util.text import count, duration

_TEXT_COLUMNS = {"case", "card", "cause", "commit", "since", "last pass", "started", "outcome"}


def describe_trends(trends: Trends) -> Iterator[Line]:
    yield [f"{count(trends.runs, 'run')}, of which {trends.failed_runs} failed"]
    is_mixed = _is_mixed([*trends.failing, *trends.flakiest, *trends.recovered, *trends.slowest])

    def broken(title: str, cases: Sequence[BrokenCase]) -> Iterator[Line]:
        return _table(
            title,
            ("runs", "failed", "since", "last pass", "case", "cause"),
            [
                (
                    *(c.runs, c.failures, _short(c.since_commit) or _date(c.since)),
                    *(_short(c.last_passed_commit), _name(c, is_mixed), c.cause),
                )
                for c in cases
            ],
        )

    yield from broken("Failing since a commit", trends.failing)
    yield from _table(
        "Flakiest cases",
        ("runs", "failed", "flaky", "card's fault", "flips", "relapses", "case"),
        [
            (
                *(c.runs, c.failures, c.flaky, c.blamed_on_a_card, c.flips, c.relapses),
                _name(c, is_mixed),
            )
            for c in trends.flakiest
        ],
    )
    if trends.recovered:
        yield from broken("Failed for a time, and passing again", trends.recovered)
    yield from _table(
        "Slowest cases",
        ("runs", "total", "build", "run", "verify", "case"),
        [
            (
                c.runs,
                *map(_seconds, (c.duration_s, c.build_s, c.run_s, c.verify_s)),
                _name(c, is_mixed),
            )
            for c in trends.slowest
        ],
    )
    yield from _table(
        "Cards blamed most, or failing more than their peers",
        ("runs", "blamed", "quarantined", "attempts", "failed", "peers", "card"),
        [_card_row(card) for card in trends.cards],
    )


def describe_case(runs: Sequence[PastResult]) -> Iterator[Line]:
    by_name: dict[str, list[PastResult]] = {}
    is_mixed = _is_mixed(runs)
    for run in runs:
        by_name.setdefault(_name(run, is_mixed), []).append(run)
    for name, own in by_name.items():
        failed = sum(run.status == "FAIL" for run in own)
        yield from _table(
            f"{name}: {count(len(own), 'run')}, of which {failed} failed",
            ("started", "commit", "outcome", "time", "cause"),
            [
                (_date(r.started), _short(r.commit), _outcome(r), _seconds(r.duration_s), r.cause)
                for r in own
            ],
        )


def _is_mixed(cases: Iterable[CaseTrend | PastResult]) -> bool:
    return len({(case.arch, case.virtual) for case in cases}) > 1


def _name(case: CaseTrend | PastResult, with_kind: bool) -> str:
    kind = f" ({case.arch}{', virtual' if case.virtual else ''})" if with_kind else ""
    return case_label(case.example, case.mode) + kind


def _outcome(run: PastResult) -> str:
    remarks = ["flaky"] * run.flaky + ["card's fault"] * (run.blame == "card")
    return ", ".join([run.status, *remarks])


def _card_row(card: BlamedCard) -> Sequence[object]:
    peers = None if card.peers_failure_rate is None else f"{card.peers_failure_rate:.1%}"
    name = f"{'virtual ' if card.virtual else ''}card {card.id} of {card.host}"
    name += " fails more than its peers" if card.fails_more_than_peers else ""
    rate = f"{card.failed / max(1, card.attempts):.1%}"
    return card.runs, card.blamed, card.quarantined, card.attempts, rate, peers, name


def _short(commit: str | None) -> str | None:
    return commit and commit[:12]


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else duration(seconds)


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[Line]:
    yield from ([], [Span(title, "bold"), "" if rows else ": none"])
    if rows:
        head, *lines = table_lines(columns, rows, set(columns) - _TEXT_COLUMNS)
        yield [Span(f"  {head}", "dim")]
        yield from ([f"  {line}"] for line in lines)
