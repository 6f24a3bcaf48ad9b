"""Parse the output of npu-smi. Layouts differ by chip and driver, so headers decide the columns."""

import re
from collections.abc import Iterator

from msgspec import Struct

_USAGE = re.compile(r"([^\s/]+)\s*/\s*([^\s/]+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Chip(Struct, frozen=True, kw_only=True):
    npu_id: int
    chip_id: int
    name: str | None = None
    health: str | None = None
    bus_id: str | None = None
    logic_id: int | None = None
    physical_id: int | None = None
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    power_w: float | None = None
    utilisation: float | None = None
    """How busy the AI cores are, in percent."""
    pids: tuple[int, ...] = ()


class _Table(Struct):
    """`key` is the column that names the table; the cells before it identify a chip."""

    key: int
    header: list[str]
    rows: list[list[str]] = []


def parse_info(text: str) -> list[Chip]:
    """The chips of `npu-smi info`, in its order."""
    tables = _tables(text)
    pids: dict[tuple[int, int], list[int]] = {}
    if processes := tables.get("process"):
        for row in processes.rows:
            ids, pid = _numbers(" ".join(row[: processes.key])), _number(row[processes.key])
            if ids and pid is not None:
                pids.setdefault((ids[0], ids[1] if ids[1:] else 0), []).append(pid)
    return list(_chips(tables["health"], pids)) if "health" in tables else []


def _tables(text: str) -> dict[str, _Table]:
    tables: dict[str, _Table] = {}
    table = None
    for line in _COLOUR.sub("", text).split("\n"):
        if not (line := line.strip()).startswith("|"):
            continue
        cells = [cell.strip() for cell in line[1:].removesuffix("|").split("|")]
        titles = [cell.lower() for cell in cells]
        key = next((i for i, t in enumerate(titles) if t.startswith(("health", "process id"))), 0)
        if key and titles[0].startswith("npu"):
            table = tables.setdefault(titles[key].split()[0], _Table(key, titles))
        elif table and len(cells) > table.key:
            if titles[table.key].startswith("bus"):
                table.header = titles
            else:
                table.rows.append(cells)
    return tables


def _chips(table: _Table, pids: dict[tuple[int, int], list[int]]) -> Iterator[Chip]:
    """A chip takes two rows: board id, name and health; then chip id, bus id and memory."""
    # Other layouts have `Device` there, which a container numbers from 0.
    has_physical_ids = "phy-id" in " ".join(table.header[: table.key])
    rows = iter(table.rows)
    for first in rows:
        board, _, name = " ".join(first[: table.key]).strip().partition(" ")
        npu_id = _number(board)
        if npu_id is None or (second := next(rows, None)) is None:
            continue
        chip_id, *device = _numbers(" ".join(second[: table.key])) or [0]
        used, total = _memory(" ".join(second[table.key + 1 :]), " ".join(table.header))
        yield Chip(
            npu_id=npu_id,
            chip_id=chip_id,
            name=name.strip() or None,
            health=first[table.key] or None,
            bus_id=second[table.key] or None,
            physical_id=device[0] if device and has_physical_ids else None,
            memory_used_mb=used,
            memory_total_mb=total,
            power_w=_first_figure(first[table.key + 1 :]),
            utilisation=_first_figure(second[table.key + 1 :]),
            pids=tuple(dict.fromkeys(pids.get((npu_id, chip_id), ()))),
        )


def _memory(cells: str, header: str) -> tuple[int | None, int | None]:
    """HBM where the chip has some, else its other memory."""
    kinds = re.findall(r"([a-z]+)[- ]usage", header)
    pairs = [(_number(used), _number(total)) for used, total in _USAGE.findall(cells)]
    usage = dict(zip(reversed(kinds), reversed(pairs), strict=False))
    hbm = usage.get("hbm", (None, None))
    return hbm if hbm[1] else usage.get("memory") or usage.get("ddr") or hbm


def parse_map(text: str) -> list[Chip]:
    """The chips of `npu-smi info -m`. Management chips have no logic id, and are left out."""
    columns: list[str] = []
    chips = []
    for line in text.split("\n"):
        if re.search(r"logic\s+id|phy-id", line, re.IGNORECASE):
            columns = re.findall(r"\S.*?(?:id|name)\b", " ".join(line.lower().split()))
        elif columns:
            row = dict(zip(columns, line.split(None, len(columns) - 1), strict=False))
            npu_id = _number(row.get("npu id"))
            # The 950 has no column for the logic id: its NPU ID is one.
            logic_id = _number(row.get("chip logic id")) if "chip logic id" in columns else npu_id
            name = row.get("chip name", "").strip()
            if npu_id is not None and logic_id is not None and name.lower() != "mcu":
                chip = Chip(
                    npu_id=npu_id,
                    chip_id=_number(row.get("chip id")) or 0,
                    name=name or None,
                    logic_id=logic_id,
                    physical_id=_number(row.get("chip phy-id")),
                )
                chips.append(chip)
    return chips


def parse_list(text: str) -> list[Chip]:
    """The chips of `npu-smi info -l`, which gives only boards and counts."""
    boards = re.findall(r"NPU ID\s*:\s*(\d{1,9})\b.*?Chip Count\s*:\s*(\d{1,2})\b", text, re.DOTALL)
    return [Chip(npu_id=int(npu), chip_id=chip) for npu, n in boards for chip in range(int(n))]


def error_line(text: str) -> str:
    """What npu-smi had to say instead of a table."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    errors = [line for line in lines if re.search("fail|error|denied", line, re.IGNORECASE)]
    return (errors or lines or ["it printed nothing"])[-1][:300]


def is_owned_elsewhere(error: str) -> bool:
    """Whether this error of npu-smi says that another container owns the cards."""
    return "-8020" in error or "device is used" in error


def explain_error(error: str) -> str:
    """An error of npu-smi, followed by its usual cause where that is known."""
    if is_owned_elsewhere(error):
        return f"{error} (another container owns a card, until that container exits)"
    if "-8005" in error:
        return f"{error} (the driver is out of reach; in a container, another may own the card)"
    return error


def parse_version(text: str) -> str | None:
    """The driver's version, from the top of `npu-smi info`."""
    match = re.search(r"Version:\s*([^\s|]+)", text)
    return match[1] if match else None


def _number(word: str | None) -> int | None:
    return int(word) if word and re.fullmatch(r"\s*[0-9]{1,18}\s*", word) else None


def _first_figure(cells: list[str]) -> float | None:
    match = re.match(r"[0-9]{1,9}(\.[0-9]+)?(?=\s|$)", " ".join(cells))
    return float(match[0]) if match else None


def _numbers(text: str) -> list[int]:
    return [number for word in text.split() if (number := _number(word)) is not None]
