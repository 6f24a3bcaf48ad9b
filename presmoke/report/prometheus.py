"""A run's figures as gauges, and `metrics.prom`: those gauges in the Prometheus text format."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from presmoke.model.case import Stage
from presmoke.model.outcome import Status
from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.util.text import printable

Point = tuple[Mapping[str, str], float]

_SUFFIXES = {"s": "_seconds", "1": "_ratio", "": ""}


class Gauge(NamedTuple):
    """A gauge with an OpenTelemetry name, which a collector turns into that in `metrics.prom`."""

    name: str
    unit: str
    help: str
    points: list[Point]


def metrics_text(record: RunRecord) -> str:
    """The gauges as text, without timestamps, which node_exporter and the Pushgateway refuse."""
    common = {"arch": record.start.plan.arch, "shard": str(record.start.shard or "")}
    lines = []
    for gauge in (*run_gauges(record), _identity(record), _case_durations(record)):
        name = gauge.name.replace(".", "_") + _SUFFIXES[gauge.unit]
        if gauge.points:
            lines += [f"# HELP {name} {gauge.help}", f"# TYPE {name} gauge"]
        for labels, value in gauge.points:
            pairs = (f'{k}="{_escaped(v)}"' for k, v in {**common, **labels}.items() if v)
            lines.append(f"{name}{{{','.join(pairs)}}} {round(value, 6)}")
    return "\n".join(lines) + "\n"


def run_gauges(record: RunRecord) -> list[Gauge]:
    """The gauges whose number of series does not grow with the suite, or with each run."""
    return [*_of_the_run(record), *_of_the_cards(record)]


def _of_the_run(record: RunRecord) -> Iterator[Gauge]:
    passed = int(record.verdict is Status.PASS)
    for name, unit, meaning, value in (
        ("passed", "", "1 if the verdict is PASS, else 0.", passed),
        ("exit_code", "", "The gate's exit code.", record.exit_code),
        ("end_time", "s", "When the run ended, since the epoch.", record.ended),
        ("duration", "s", "How long the run took.", record.elapsed_s),
        ("attempts", "", "Attempts of all cases.", len(record.attempts)),
        ("flaky_cases", "", "Cases that passed only on a later try.", len(record.flaky)),
    ):
        yield Gauge(f"presmoke.run.{name}", unit, meaning, [({}, value)])

    counts: list[Point] = [({"status": status}, n) for status, n in record.counts.items()]
    yield Gauge("presmoke.run.cases", "", "Cases by their final status.", counts)

    seconds = {stage.value: 0.0 for stage in Stage if stage is not Stage.CLEANUP}
    for step in (step for attempt in record.attempts for step in attempt.steps):
        seconds[step.stage.value] += step.duration_s
    times: list[Point] = [({"stage": stage}, total) for stage, total in seconds.items()]
    yield Gauge("presmoke.stage.duration", "s", "Time in each stage, over all attempts.", times)


def _of_the_cards(record: RunRecord) -> Iterator[Gauge]:
    busy = Gauge("presmoke.card.busy", "s", "How long stages held the card.", [])
    use = Gauge("presmoke.card.utilization", "1", "The share of the run that it was held.", [])
    bad = Gauge("presmoke.card.quarantined", "", "1 if the run put it in quarantine.", [])
    for card in summaries.working_cards(record):
        labels = {"host": card.host, "card": str(card.card.id)}
        labels["virtual"] = str(card.card.virtual).lower()
        busy.points.append((labels, card.busy_s))
        use.points.append((labels, summaries.card_use(record, [card]).utilization))
        bad.points.append((labels, int(card.state == "quarantined")))
    yield from (busy, use, bad)


def _identity(record: RunRecord) -> Gauge:
    start, environment = record.start, record.start.environment
    labels = {
        "run_id": start.run_id,
        "commit": start.commit or "",
        "version": start.version,
        "provider": environment.provider,
        "instance_type": environment.instance_type or "",
        "region": environment.region or "",
        "virtual": str(record.is_virtual).lower(),
        "dry_run": str(start.options.dry_run).lower(),
    }
    return Gauge("presmoke.run.info", "", "Which run this is, and where it ran.", [(labels, 1)])


def _case_durations(record: RunRecord) -> Gauge:
    points: list[Point] = [
        ({"case": r.case.id, "mode": r.case.mode, "status": r.status.value}, r.duration_s)
        for r in record.results
    ]
    return Gauge("presmoke.case.duration", "s", "All attempts of a case, with its waits.", points)


def _escaped(value: str) -> str:
    # Two ids must not become one series, so an escape sequence is spelled out and not dropped.
    text = value if value.isprintable() else printable(value.replace("\x1b", "\\x1b"))
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
