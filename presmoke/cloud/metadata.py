"""Complete an Environment from the detected provider's metadata service."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from msgspec import structs

from presmoke.cloud.service import NotServed, Service, ServiceError, instance_service, service_at
from presmoke.cloud.sources import variable
from presmoke.model.environment import Environment

# The promise is 2 s in all; the rest is for imports and a busy machine.
_BUDGET_S = 1.7
_IDENTIFIER = re.compile(r"[\w.:/-]{1,256}")

# Fields of Environment with their values, as the answers come in.
Facts = Iterator[tuple[str, object]]


def with_metadata(environment: Environment, environ: Mapping[str, str]) -> Environment:
    deadline = time.monotonic() + _BUDGET_S
    inquiries = []
    if environment.provider in _QUESTIONS:
        facts = _instance(environment.provider, environ, deadline)
        inquiries.append(_Inquiry(f"the {environment.provider} metadata service", facts))
    if (environment.provider, environment.platform) == ("aws", "ecs"):
        inquiries.append(_Inquiry("the ECS task endpoint", _ecs_task(environ, deadline)))

    for inquiry in inquiries:
        inquiry.start()
    for inquiry in inquiries:
        inquiry.join(max(deadline - time.monotonic(), 0))

    found: dict[str, object] = {}
    evidence = list(environment.evidence)
    for inquiry in inquiries:
        if answers := inquiry.found.copy():
            found |= answers
            evidence.append(f"{inquiry.name} answered")
    if environment.platform == "sagemaker" and environment.instance_type:
        found.pop("instance_type", None)  # SageMaker's own name is the one with a price
    errors = "; ".join(f"{each.name}: {each.error}" for each in inquiries if each.error)
    return structs.replace(
        environment, evidence=tuple(evidence), metadata_error=errors or None, **found
    )


class _Inquiry(threading.Thread):
    """Asks in a thread, since a socket's timeout bounds neither a name lookup nor a slow drip."""

    def __init__(self, name: str, facts: Facts) -> None:
        super().__init__(name=name, daemon=True)
        self._facts = facts
        self.found: dict[str, object] = {}
        self.error: str | None = "no answer in time"

    def run(self) -> None:
        try:
            for field, value in self._facts:
                if isinstance(value, bool) if field == "spot" else _is_identifier(value):
                    self.found[field] = value
        except ServiceError as error:
            self.error = str(error)
        else:
            self.error = None if self.found else "the answers hold none of the expected fields"


def _is_identifier(value: object) -> bool:
    """False for the login page that something in between may answer with."""
    return isinstance(value, str) and _IDENTIFIER.fullmatch(value) is not None


def _instance(provider: str, environ: Mapping[str, str], deadline: float) -> Facts:
    yield from _QUESTIONS[provider](instance_service(provider, environ, deadline))


def _aws(service: Service) -> Facts:
    identity = service.document("/latest/dynamic/instance-identity/document")
    yield "instance_id", identity.get("instanceId")
    yield "instance_type", identity.get("instanceType")
    yield "region", identity.get("region")
    yield "zone", identity.get("availabilityZone")
    with suppress(NotServed):
        life_cycle = service.text("/latest/meta-data/instance-life-cycle")
        yield "spot", {"spot": True, "on-demand": False, "scheduled": False}.get(life_cycle)


def _azure(service: Service) -> Facts:
    compute = service.document("/metadata/instance?api-version=2021-08-01").get("compute")
    if isinstance(compute, dict):
        yield "instance_id", compute.get("vmId")
        yield "instance_type", compute.get("vmSize")
        yield "region", compute.get("location")
        yield "zone", compute.get("zone")
        priority = str(compute.get("priority"))
        yield "spot", {"Spot": True, "Low": True, "Regular": False}.get(priority)


def _gcp(service: Service) -> Facts:
    def field(name: str) -> str:
        """Zones and types come as projects/1/zones/us-central1-a."""
        answer = service.text(f"/computeMetadata/v1/instance/{name}")
        return answer.rpartition("/")[2] if _is_identifier(answer) else ""

    yield "instance_id", field("id")
    yield "instance_type", field("machine-type")
    zone = field("zone")
    yield "zone", zone
    yield "region", zone.rpartition("-")[0]
    with suppress(NotServed):
        yield "spot", {"TRUE": True, "FALSE": False}.get(field("scheduling/preemptible"))


def _huawei(service: Service) -> Facts:
    instance = service.document("/openstack/latest/meta_data.json")
    yield "instance_id", instance.get("uuid")
    yield "region", instance.get("region_id")
    yield "zone", instance.get("availability_zone")
    if isinstance(meta := instance.get("meta"), dict):
        yield "spot", {"0": False, "1": False, "2": True}.get(str(meta.get("charging_mode")))
    yield "instance_type", service.text("/latest/meta-data/instance-type")


def _alibaba(service: Service) -> Facts:
    yield "instance_id", service.text("/latest/meta-data/instance-id")
    yield "instance_type", service.text("/latest/meta-data/instance/instance-type")
    yield "region", service.text("/latest/meta-data/region-id")
    yield "zone", service.text("/latest/meta-data/zone-id")


def _ecs_task(environ: Mapping[str, str], deadline: float) -> Facts:
    url = variable(environ, "ECS_CONTAINER_METADATA_URI_V4") or ""
    service, path = service_at(url, environ, deadline)
    task = service.document(f"{path.rstrip('/')}/task")
    yield "job", task.get("TaskARN")
    yield "cluster", task.get("Cluster")
    yield "zone", task.get("AvailabilityZone")
    if region := re.match(r"arn:[\w-]+:ecs:([\w-]+):", str(task.get("TaskARN"))):
        yield "region", region[1]


_QUESTIONS: dict[str, Callable[[Service], Facts]] = {
    "aws": _aws,
    "azure": _azure,
    "gcp": _gcp,
    "huawei": _huawei,
    "alibaba": _alibaba,
}
