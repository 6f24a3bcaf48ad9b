"""A stand-in npu-smi, with tables in the layout of a 910B."""

RULE = "+" + "=" * 90 + "+\n"
OWNED = "dcmi model initialized failed, because the device is used. ret is -8020"


def info_table(npu_ids, health=None, memory=None, pids=None, name="910B3"):
    """`health`, `memory` and `pids` are by NPU id."""
    text = "| npu-smi 24.1.0            Version: 24.1.0 |\n" + RULE
    text += "| NPU   Name  | Health | Power(W)  Temp(C)   Hugepages-Usage(page)|\n"
    text += "| Chip        | Bus-Id | AICore(%) Memory-Usage(MB)  HBM-Usage(MB) |\n" + RULE
    for npu in npu_ids:
        state, used = (health or {}).get(npu, "OK"), (memory or {}).get(npu, 3000)
        text += f"| {npu}     {name} | {state} | 93.5      41        0    / 0     |\n"
        text += f"| 0     | 0000:{npu % 256:02X}:00.0 | 37   0    / 0     {used}/ 65536 |\n" + RULE
    text += "| NPU  Chip | Process id | Process name | Process memory(MB) |\n" + RULE
    for npu in npu_ids:
        rows = [f"| {npu}    0 | {pid} | python | 120 |\n" for pid in (pids or {}).get(npu, [])]
        text += "".join(rows) or f"| No running processes found in NPU {npu} |\n"
    return text + RULE


def map_table(npu_ids):
    text = "\tNPU ID      Chip ID     Chip Logic ID     Chip Name\n"
    for logic_id, npu in enumerate(npu_ids):
        text += (
            f"\t{npu}      0      {logic_id}      Ascend 910B3\n\t{npu}      1      -      Mcu\n"
        )
    return text


def install_npu_smi(project, npu_ids, **details):
    """It prints `$NOTES/npu-smi.info`, which a stage may replace, and logs its calls."""
    (project.notes / "npu-smi.info").write_text(info_table(npu_ids, **details))
    (project.notes / "npu-smi.map").write_text(map_table(npu_ids))
    project.program(
        "npu-smi",
        'echo "$*" >> "$NOTES/npu-smi.calls"\n'
        'if [ "$2" = -m ]; then cat "$NOTES/npu-smi.map"; else cat "$NOTES/npu-smi.info"; fi',
    )


def install_device_files(project, physical_ids):
    (project.host / "dev").mkdir()
    for number in physical_ids:
        (project.host / "dev" / f"davinci{number}").touch()
