"""Where a run happened. An unknown value is None, never a guess."""

from msgspec import Struct


class Environment(Struct, frozen=True):
    provider: str = "unknown"
    evidence: tuple[str, ...] = ()  # why that provider and platform, one phrase each
    instance_id: str | None = None
    instance_type: str | None = None
    region: str | None = None
    zone: str | None = None
    spot: bool | None = None

    platform: str | None = None
    job: str | None = None
    cluster: str | None = None  # an ECS cluster, or an Azure ML workspace
    output_url: str | None = None  # where the platform keeps a job's results

    hostname: str | None = None
    machine: str | None = None  # as `uname -m` prints it
    cpus: int | None = None
    memory_mb: int | None = None
    cpu_limit: float | None = None  # the container's share of the two above
    memory_limit_mb: int | None = None
    accelerators: tuple[str, ...] = ()  # one name per device

    metadata_error: str | None = None  # why a metadata service that was asked gave less than all
