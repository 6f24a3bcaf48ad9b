"""Tell whose machine this is, from its firmware (DMI) or else from variables."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from presmoke.cloud.sources import small_file, variable

# The last rule goes last because one random UUID in 4096 starts the same way.
_DMI_RULES = (
    ("aws", "sys_vendor", "is", "Amazon EC2"),
    ("azure", "chassis_asset_tag", "is", "7783-7084-3265-9085-8269-3286-77"),
    ("gcp", "product_name", "is", "Google Compute Engine"),
    ("huawei", "chassis_asset_tag", "is", "HUAWEICLOUD"),
    ("alibaba", "product_name", "is", "Alibaba Cloud ECS"),
    ("oracle", "chassis_asset_tag", "is", "OracleCloud.com"),
    ("ibm", "chassis_vendor", "starts with", "IBM:Cloud Compute Server"),
    ("aws", "product_uuid", "starts with", "ec2"),
)
_DMI_FILES = {"board_asset_tag", *(file for _, file, _, _ in _DMI_RULES)}

_VIRTUAL = (
    "amazon", "bhyve", "bochs", "cloud", "digitalocean", "google", "hetzner", "hvm", "hypervisor",
    "innotek", "kubevirt", "kvm", "linode", "nutanix ahv", "openstack", "ovirt", "parallels",
    "qemu", "red hat", "scaleway", "virtual", "vmware", "vultr", "xen",
)  # fmt: skip
_BLANK_VENDORS = ("to be filled", "default string", "system manufacturer", "not specified")

_HINTS = {
    "aws": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "azure": ("AZURE_SUBSCRIPTION_ID", "AZURE_TENANT_ID"),
    "gcp": ("GOOGLE_CLOUD_PROJECT", "GCP_PROJECT"),
}


class Provider(Struct, frozen=True):
    name: str
    evidence: tuple[str, ...]


class Instance(Struct, frozen=True):
    id: str | None = None
    type: str | None = None
    region: str | None = None


def read_dmi(directory: Path) -> dict[str, str]:
    """The DMI fields that we use; one that is absent or for root alone is empty."""
    return {name: small_file(f"{directory}/{name}") or "" for name in _DMI_FILES}


def provider_by_dmi(dmi: Mapping[str, str]) -> Provider | None:
    for name, file, relation, mark in _DMI_RULES:
        found, wanted = dmi[file].lower(), mark.lower()
        if found == wanted or (relation == "starts with" and found.startswith(wanted)):
            return Provider(name, (f'DMI {file} {relation} "{mark}"',))
    vendor = dmi["sys_vendor"]
    if not vendor or vendor.lower().startswith(_BLANK_VENDORS):
        return None
    model = f"{vendor} {dmi['product_name']}".lower()
    if any(word in model for word in _VIRTUAL):
        return None
    return Provider("on-premise", (f'DMI sys_vendor is "{vendor}": no cloud or hypervisor',))


def provider_by_variables(environ: Mapping[str, str]) -> Provider:
    """The one provider that the variables suggest. Those of several clouds prove nothing."""
    hints = {
        hint: name for name, known in _HINTS.items() for hint in known if variable(environ, hint)
    }
    evidence = tuple(f"{hint} is set" for hint in hints)
    suggested = set(hints.values())
    return Provider(suggested.pop() if len(suggested) == 1 else "unknown", evidence)


def describe_instance(
    provider: str, dmi: Mapping[str, str], environ: Mapping[str, str]
) -> Instance:
    if provider == "aws":
        # Nitro firmware carries the instance's id and type.
        return Instance(
            variable(environ, "AWS_INSTANCE_ID") or _shaped(dmi["board_asset_tag"], r"i-[0-9a-f]+"),
            variable(environ, "AWS_INSTANCE_TYPE")
            or _shaped(dmi["product_name"], r"[a-z][a-z0-9-]*\.[a-z0-9-]+"),
            variable(environ, "AWS_REGION", "AWS_DEFAULT_REGION"),
        )
    names = {
        "azure": ("AZURE_INSTANCE_ID", "AZURE_VM_SIZE", "AZURE_REGION"),
        "gcp": ("GCP_INSTANCE_ID", "GCP_MACHINE_TYPE", "GCP_REGION"),
    }.get(provider, ())
    return Instance(*(variable(environ, name) for name in names))


def _shaped(text: str, pattern: str) -> str | None:
    return text if re.fullmatch(pattern, text) else None
