"""Describe where we run. Every gate starts here, so only `ask_metadata` loads network code."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from presmoke.cloud import machine
from presmoke.cloud.platforms import Platform, find_platform
from presmoke.cloud.providers import (
    Provider,
    describe_instance,
    provider_by_dmi,
    provider_by_variables,
    read_dmi,
)
from presmoke.cloud.sources import variable
from presmoke.model.environment import Environment
from presmoke.util.cgroup import Cgroup
from presmoke.util.text import one_line


def describe_environment(
    environ: Mapping[str, str], *, ask_metadata: bool, root: Path = Path("/")
) -> Environment:
    """What the files below `root`, the variables and, if asked, the provider say. Never raises."""
    dmi = read_dmi(Path(variable(environ, "PRESMOKE_DMI_DIR") or root / "sys/class/dmi/id"))
    by_dmi = provider_by_dmi(dmi)
    platform = find_platform(environ, root, by_dmi.name if by_dmi else None)
    provider = by_dmi or _provider_of(platform) or provider_by_variables(environ)
    instance = describe_instance(provider.name, dmi, environ)
    system, cgroup = os.uname(), Cgroup(root)
    environment = Environment(
        provider=provider.name,
        evidence=provider.evidence,
        instance_id=instance.id,
        instance_type=instance.type,
        region=instance.region,
        hostname=system.nodename,
        machine=system.machine,
        cpus=os.cpu_count(),
        memory_mb=machine.memory_mb(root),
        cpu_limit=cgroup.cpu_limit(),
        memory_limit_mb=cgroup.memory_limit_mb(),
        accelerators=machine.accelerators(root),
    )
    if platform:
        environment = _on_platform(environment, platform)
    if ask_metadata:
        from presmoke.cloud.metadata import with_metadata

        environment = with_metadata(environment, environ)
    return _printable(environment)


def _provider_of(platform: Platform | None) -> Provider | None:
    return Provider(platform.provider, ()) if platform and platform.provider else None


def _on_platform(environment: Environment, platform: Platform) -> Environment:
    return structs.replace(
        environment,
        evidence=(*environment.evidence, platform.evidence),
        platform=platform.name,
        job=platform.job,
        cluster=platform.cluster,
        output_url=platform.output_url,
        # The platform bills by its own name for the type, such as ml.p4d.24xlarge.
        instance_type=platform.instance_type or environment.instance_type,
    )


def _printable(environment: Environment) -> Environment:
    """A variable may hold bytes that are not UTF-8, which the journal could not encode."""
    texts = {
        name: one_line(value)
        for name, value in structs.asdict(environment).items()
        if isinstance(value, str)
    }
    evidence = tuple(map(one_line, environment.evidence))
    return structs.replace(environment, evidence=evidence, **texts)
