"""Send the metrics and the spans of a run, in requests of a size that receivers take."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service

from presmoke.cloud.otlp.attributes import SCOPE, resource_of
from presmoke.cloud.otlp.client import Client
from presmoke.cloud.otlp.config import Config
from presmoke.cloud.otlp.metrics import Figure, final_metrics, sampled_metrics
from presmoke.cloud.otlp.spans import spans_of
from presmoke.record.run import RunRecord
from presmoke.util.errors import PresmokeError

SPANS_PER_REQUEST = 1000
SAMPLES_PER_REQUEST = 100

T = TypeVar("T")


def export_run(record: RunRecord, figures: Iterable[Figure], config: Config) -> None:
    """Some receivers take only one of the two, so a failure of one does not stop the other."""
    resource, client = resource_of(record, config.resource), Client(config)

    def send_metrics() -> None:
        samples = map(sampled_metrics, _batches(record.samples, SAMPLES_PER_REQUEST))
        for metrics in chain([final_metrics(figures, record.ended)], samples):
            request = metrics_service.ExportMetricsServiceRequest()
            scopes = request.resource_metrics.add(resource=resource).scope_metrics
            scopes.add(scope=SCOPE, metrics=metrics)
            body = client.post("metrics", request.SerializeToString())
            answer = metrics_service.ExportMetricsServiceResponse.FromString(body)
            if rejected := answer.partial_success.rejected_data_points:
                raise PresmokeError(f"it rejected {rejected} points")

    def send_spans() -> None:
        for spans in _batches(spans_of(record), SPANS_PER_REQUEST):
            request = trace_service.ExportTraceServiceRequest()
            request.resource_spans.add(resource=resource).scope_spans.add(scope=SCOPE, spans=spans)
            body = client.post("traces", request.SerializeToString())
            answer = trace_service.ExportTraceServiceResponse.FromString(body)
            if rejected := answer.partial_success.rejected_spans:
                raise PresmokeError(f"it rejected {rejected} of them")

    failed: dict[str, list[str]] = {}
    for what, send in (("metrics", send_metrics), ("spans", send_spans)):
        try:
            send()
        except PresmokeError as error:
            failed.setdefault(str(error), []).append(what)
        except DecodeError:
            failed.setdefault("its answer is not OTLP", []).append(what)
    if failed:
        causes = (f"{' and '.join(what)}: {cause}" for cause, what in failed.items())
        raise PresmokeError("; ".join(causes))


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
