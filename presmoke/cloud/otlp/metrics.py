"""A run's figures and samples as OTLP gauges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from presmoke.cloud.otlp.attributes import attributes, nanoseconds
from presmoke.model.events import Sampled

Figure = tuple[str, str, str, Sequence[tuple[Mapping[str, str], float]]]
"""A name, a unit, a description, and values with their labels."""

_SAMPLED = {
    "host.load": ("", "The load average of the last minute."),
    "host.cpu.utilization": ("1", "The share of CPU time in use since the previous sample."),
    "card.ai_core.utilization": ("1", "The use of the AI cores, from npu-smi."),
    "card.memory.usage": ("By", "The memory in use, from npu-smi."),
    "card.power": ("W", "The power drawn, from npu-smi."),
}


def final_metrics(figures: Iterable[Figure], ended: float) -> Iterator[Metric]:
    for name, unit, description, points in figures:
        metric = Metric(name=name, unit=unit, description=description)
        for labels, value in points:
            _add_point(metric, ended, labels, value)
        if points:
            yield metric


def sampled_metrics(samples: Iterable[Sampled]) -> list[Metric]:
    metrics = {
        name: Metric(name=f"presmoke.{name}", unit=unit, description=description)
        for name, (unit, description) in _SAMPLED.items()
    }
    for sample in samples:
        for name, labels, value in _readings(sample):
            _add_point(metrics[name], sample.time, labels, value)
    return [metric for metric in metrics.values() if metric.gauge.data_points]


def _readings(sample: Sampled) -> Iterator[tuple[str, Mapping[str, str], float]]:
    host = {"host": sample.host}
    yield "host.load", host, sample.load
    yield "host.cpu.utilization", host, sample.cpu_percent / 100
    for card in sample.cards:
        labels = {**host, "card": str(card.id)}
        if card.utilisation is not None:
            yield "card.ai_core.utilization", labels, card.utilisation / 100
        if card.memory_used_mb is not None:
            yield "card.memory.usage", labels, card.memory_used_mb * 2**20
        if card.power_w is not None:
            yield "card.power", labels, card.power_w


def _add_point(metric: Metric, time: float, labels: Mapping[str, str], value: float) -> None:
    metric.gauge.data_points.add(
        time_unix_nano=nanoseconds(time), as_double=value, attributes=attributes(labels)
    )
