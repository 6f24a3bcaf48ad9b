"""Attributes, under the names of OpenTelemetry's semantic conventions where it has one."""

from collections.abc import Mapping

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from presmoke import __version__
from presmoke.record.run import RunRecord
from presmoke.util.text import one_line

SCOPE = InstrumentationScope(name="presmoke", version=__version__)

# The conventions have no name for Huawei Cloud, and allow one of our own.
_PROVIDERS = {
    "aws": ("aws", "aws_ec2"),
    "azure": ("azure", "azure.vm"),
    "gcp": ("gcp", "gcp_compute_engine"),
    "huawei": ("huawei_cloud", "huawei_cloud_ecs"),
    "alibaba": ("alibaba_cloud", "alibaba_cloud_ecs"),
    "oracle": ("oracle_cloud", "oracle_cloud_compute"),
    "ibm": ("ibm_cloud", None),
}
_PLATFORMS = {
    "ecs": "aws_ecs",
    "eks": "aws_eks",
    "aks": "azure.aks",
    "gke": "gcp_kubernetes_engine",
}
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}


def resource_of(record: RunRecord, given: Mapping[str, str]) -> Resource:
    """Backends make a series per resource, so nothing here changes from run to run."""
    start, where = record.start, record.start.environment
    provider, plain_instance = _PROVIDERS.get(where.provider, (None, None))
    found = {
        "service.name": "presmoke",
        "service.version": start.version,
        "cloud.provider": provider,
        "cloud.platform": _PLATFORMS.get(where.platform) if where.platform else plain_instance,
        "cloud.region": where.region,
        "cloud.availability_zone": where.zone,
        "host.id": where.instance_id,
        "host.type": where.instance_type,
        "host.name": where.hostname,
        "host.arch": _MACHINES.get(where.machine or "", where.machine),
        "os.type": "linux",
        "presmoke.arch": start.plan.arch,
        "presmoke.shard": str(start.shard or ""),
        "presmoke.virtual": record.is_virtual,
        "presmoke.platform": where.platform,
        "presmoke.spot": where.spot,
    }
    return Resource(attributes=attributes({**found, **given}))


def attributes(values: Mapping[str, object]) -> list[KeyValue]:
    """What is unknown or empty is left out."""
    return [
        KeyValue(key=one_line(key), value=_any_value(value))
        for key, value in values.items()
        if value not in (None, "", ())
    ]


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


def _any_value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case tuple():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    return AnyValue(string_value=one_line(str(value)))
