"""Count this machine's memory and accelerators, from the kernel's files alone."""

from collections import defaultdict
from pathlib import Path

from presmoke.cloud.sources import names_in, small_file

_ASCEND = "19e5"

# By PCI vendor id: the make, and the stem of its numbered nodes in /dev.
_MAKES = {
    _ASCEND: ("Ascend", "davinci"),
    "10de": ("NVIDIA", "nvidia"),
    "1d0f": ("AWS Neuron", "neuron"),
    "1002": ("AMD", None),
    "1da3": ("Habana", None),
}
_ASCEND_MODELS = {"d100": "310", "d500": "310P", "d801": "910", "d802": "910B", "d803": "910_93"}
_NEURON_DEVICES = ("7064", "7164", "7264", "7364")


def memory_mb(root: Path) -> int | None:
    words = (small_file(root / "proc/meminfo") or "").split()
    kib = _number(words[1]) if words[:1] == ["MemTotal:"] and len(words) > 1 else None
    return kib // 1024 if kib else None


def accelerators(root: Path) -> tuple[str, ...]:
    """One name per device. Nodes give the count where there are any, since a container sees
    its host's whole PCI bus but only its own nodes."""
    on_bus = _accelerators_on_bus(root)
    stems = [name.rstrip("0123456789") for name in names_in(root / "dev") if name[-1].isdigit()]
    found: list[str] = []
    for vendor, (make, stem) in _MAKES.items():
        models = on_bus[vendor]
        nodes = stems.count(stem) if stem else 0
        if nodes and nodes != len(models):
            models = [models[0] if len(set(models)) == 1 else make] * nodes
        found += models
    return tuple(found)


def _accelerators_on_bus(root: Path) -> defaultdict[str, list[str]]:
    bus = root / "sys/bus/pci/devices"
    found = defaultdict[str, list[str]](list)
    for address in names_in(bus):
        vendor = _hex_field(f"{bus}/{address}/vendor")
        if vendor not in _MAKES:
            continue
        device = _hex_field(f"{bus}/{address}/device")
        if vendor == _ASCEND and device in _ASCEND_MODELS:
            found[vendor].append(f"Ascend {_ASCEND_MODELS[device]}")
        elif _computes(vendor, device, _hex_field(f"{bus}/{address}/class")):
            found[vendor].append(f"{_MAKES[vendor][0]} {vendor}:{device}")
    return found


def _computes(vendor: str, device: str, pci_class: str) -> bool:
    """These vendors also make network cards, bridges and a server's console display."""
    if vendor == "1d0f":
        return device in _NEURON_DEVICES
    is_gpu = pci_class.startswith(("0302", "0380")) or (vendor, pci_class[:2]) == ("10de", "03")
    return is_gpu or pci_class.startswith("12")


def _hex_field(path: str) -> str:
    return (small_file(path) or "").removeprefix("0x")


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
