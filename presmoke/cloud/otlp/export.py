"""Send the metrics and the spans of a run, in requests of a size that receivers take."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric, ScopeMetrics
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span

from presmoke.cloud.otlp.attributes import SCOPE, resource_of
from presmoke.cloud.otlp.client import Client
from presmoke.cloud.otlp.config import Config
from presmoke.cloud.otlp.metrics import Figure, final_metrics, sampled_metrics
from presmoke.cloud.otlp.spans import spans_of
from presmoke.errors import PresmokeError
from presmoke.record.run import RunRecord

SPANS_PER_REQUEST = 1000
SAMPLES_PER_REQUEST = 100

T = TypeVar("T")


def export_run(record: RunRecord, figures: Iterable[Figure], config: Config) -> None:
    """Some receivers take only one of the two, so a failure of one does not stop the other."""
    resource, client = resource_of(record, config.resource), Client(config)
    failed: dict[str, list[str]] = {}
    try:
        samples = map(sampled_metrics, _batches(record.samples, SAMPLES_PER_REQUEST))
        for metrics in chain([final_metrics(figures, record.ended)], samples):
            _send_metrics(client, resource, metrics)
    except PresmokeError as error:
        failed.setdefault(str(error), []).append("metrics")
    try:
        for spans in _batches(spans_of(record), SPANS_PER_REQUEST):
            _send_spans(client, resource, spans)
    except PresmokeError as error:
        failed.setdefault(str(error), []).append("spans")
    if failed:
        causes = (f"{' and '.join(what)}: {cause}" for cause, what in failed.items())
        raise PresmokeError("; ".join(causes))


def _send_metrics(client: Client, resource: Resource, metrics: Iterable[Metric]) -> None:
    request = metrics_service.ExportMetricsServiceRequest()
    scoped = ScopeMetrics(scope=SCOPE, metrics=metrics)
    request.resource_metrics.add(resource=resource, scope_metrics=[scoped])
    answer = metrics_service.ExportMetricsServiceResponse()
    _post(client, "metrics", request, answer)
    if rejected := answer.partial_success.rejected_data_points:
        raise PresmokeError(f"it rejected {rejected} points")


def _send_spans(client: Client, resource: Resource, spans: Iterable[Span]) -> None:
    request = trace_service.ExportTraceServiceRequest()
    scoped = ScopeSpans(scope=SCOPE, spans=spans)
    request.resource_spans.add(resource=resource, scope_spans=[scoped])
    answer = trace_service.ExportTraceServiceResponse()
    _post(client, "traces", request, answer)
    if rejected := answer.partial_success.rejected_spans:
        raise PresmokeError(f"it rejected {rejected} of them")


def _post(client: Client, signal: str, request: Message, answer: Message) -> None:
    try:
        answer.ParseFromString(client.post(signal, request.SerializeToString()))
    except DecodeError:
        raise PresmokeError("its answer is not OTLP") from None


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
