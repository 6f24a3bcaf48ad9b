import csv
import random

import pytest

from presmoke.accel.ascend.codes import RUNTIME_CODES
from presmoke.accel.ascend.variables import device_variables
from presmoke.accel.codes import deciding_group, find_codes
from presmoke.model.card import Card
from presmoke.model.outcome import CodeGroup
from tests.support.samples import SAMPLES, needs_samples

SPELLINGS = [
    "error code is {}",
    "returned error code {}",
    "error code:{}",
    "errorCode = {}",
    "rtSetDevice:ErrCode={}, desc",
    "runtime result = {}.[FUNC:",
    "ret = {}",
    "acl_ret={}",
    "aclrtSetDevice(0) failed: {} (main.cpp:4)",
    "failed. ERROR: {}",
]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        *[(spelling.format(507033), ["507033"]) for spelling in SPELLINGS],
        ("reason=[aicore timeout][FUNC:", ["507014"]),
        ("reason=driver error:out of memory[FUNC:", ["207001"]),
        ("retCode=0x2A, [aicpu exception]", ["507018"]),
        ("EL0004: [PID: 507033] no memory", ["EL0004"]),
        ("Bind_Port(EJ0003): taken", ["EJ0003"]),
        ("EZ9999: Inner\nret=507015\nreason=[aicore exception]", ["EZ9999", "507015"]),
        ("retCode=0x2500010 retCode=0x27", []),
        ("ret=5070331 ret=1507033 ret=507999 secret=507033 result: 207001", []),
        ("error\n507033 MODEL0004: EL0004 is handled; an aicore timeout", []),
    ],
)
def test_a_code_counts_only_in_the_runtimes_spellings(text, codes):
    assert find_codes(text) == codes


@needs_samples
def test_every_sample_line_gives_its_code_and_group():
    table = SAMPLES / "runtime-lines.tsv"
    for row in csv.DictReader(
        table.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE
    ):
        codes = find_codes(row["line"])
        assert codes == row["code"].split(), row["line"]
        assert deciding_group(codes) == (row["group"] or None)


def test_codes_are_found_among_any_noise():
    chance = random.Random(1)
    numbers = [code for code in RUNTIME_CODES if code.isdigit()]
    for _ in range(200):
        planted = chance.sample(numbers, 3)
        lines = [
            f"pid {chance.choice(numbers)} {chance.choice(SPELLINGS).format(code)}"
            for code in planted
        ]
        assert find_codes("\n".join(lines)) == planted


def test_the_earliest_group_decides():
    assert {known.group for known in RUNTIME_CODES.values()} == {g.value for g in CodeGroup}
    assert deciding_group(["507899", "507033", "EL0005"]) is CodeGroup.BUSY
    assert deciding_group(["999999"]) is None
    assert deciding_group(["507899", "507033"]) is CodeGroup.DEVICE
    assert deciding_group(["507899", "507056"]) is not CodeGroup.DEVICE
    assert deciding_group(["507033", "EL0015"]) is CodeGroup.BUSY


def test_the_container_variable_holds_physical_ids_where_all_are_known():
    def lists(*cards):
        variables = device_variables(cards)
        return variables["ASCEND_RT_VISIBLE_DEVICES"], variables["ASCEND_VISIBLE_DEVICES"]

    assert lists(Card(id=1, physical_id=10), Card(id=0, physical_id=4)) == ("0,1", "4,10")
    assert lists(Card(id=1), Card(id=0, physical_id=4)) == ("0,1", "0,1")
