"""The bundled cases, through the real gate."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.bootstrap.checkouts import ROOT, offline
from tests.support.acl import install_cann

pytestmark = pytest.mark.needs("cc")


class Starter:
    """A project that holds a copy of the bundled cases."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.root = scratch / "算子 it's a, b"
        self.cases = shutil.copytree(ROOT / "cases", self.root / "cases")
        self.out = scratch / "out"

    def run(self, *arguments, cards="virtual:4", **variables):
        """The result of each case, by its id."""
        self.process = subprocess.run(
            [sys.executable, "-m", "presmoke", "--cards", cards, "--out", self.out, *arguments],
            cwd=self.root,
            env={**offline(self.scratch), **variables},
            capture_output=True,
            text=True,
        )
        print(self.process.stdout, self.process.stderr)
        report = json.loads((self.out / "report.json").read_text())
        return {result["example"]: result for result in report["results"]}

    def logs(self):
        return "".join(log.read_text() for log in self.out.glob("*/results/logs/stages/*.log"))

    def edit(self, file, old, new):
        text = (self.cases / file).read_text()
        assert old in text
        (self.cases / file).write_text(text.replace(old, new))


@pytest.fixture
def starter(tmp_path):
    return Starter(tmp_path)


def having(status, results):
    return {case for case, result in results.items() if result["status"] == status}


def test_all_pass_but_the_device_checks_which_skip_before_they_take_a_card(starter):
    before = set(starter.cases.rglob("*"))
    results = starter.run()
    assert starter.process.returncode == 0
    assert having("SKIP", results) == {"device/acl_copy", "device/torch_matmul"}
    assert len(having("PASS", results)) == len(results) - 2 >= 15
    assert "libascendcl" in results["device/acl_copy"]["reason"]
    assert not any(attempt["cards"] for attempt in results["device/acl_copy"]["attempts"])
    assert "vector/cast_fp8" not in results
    assert set(starter.cases.rglob("*")) == before


def test_on_one_card_the_ring_skips_and_the_run_passes(starter):
    results = starter.run("--arch", "dav-3510", cards="virtual:1")
    assert starter.process.returncode == 0
    rings = [result for case, result in results.items() if case.startswith("collective/")]
    assert {(ring["status"], ring["reason"]) for ring in rings} == {("SKIP", "needs 2 cards")}
    assert results["vector/cast_fp8"]["status"] == "PASS"


def test_every_case_builds_without_any_run(starter):
    results = starter.run("--stages", "build")
    assert starter.process.returncode == 0
    assert "quantize/decode" in having("PASS", results)


def test_retries_save_a_run_in_which_a_card_hangs(starter):
    results = starter.run("--timeout", "2", DEMO_HANG_CARD="0")
    assert starter.process.returncode == 0
    saved = [result for result in results.values() if result["flaky"]]
    assert any(
        (result["attempts"][0]["cards"], result["attempts"][0]["reason"]) == ([0], "timeout")
        for result in saved
    )


BUGS = {
    "vector/add[SIZE=1000]": ("vector/add/add.c", "start + TILE : size", "start + TILE : start"),
    "vector/gelu": ("vector/gelu/gelu.c", "0.044715f", "0.04f"),
    "vector/cast_fp8": ("vector/cast_fp8/cast_fp8.c", "rintf", "floorf"),
    "matrix/matmul[TILE=24]": ("matrix/matmul/matmul.c", "k0 < n;", "k0 + tile <= n;"),
    "matrix/transpose": ("matrix/transpose/transpose.c", "j * ROWS + i", "i * COLUMNS + j"),
    "matrix/conv2d": ("matrix/conv2d/conv2d.c", "weights[w]", "weights[8 - w]"),
    "normalize/softmax": ("normalize/softmax/softmax.c", "fmaxf(top, x[i])", "0"),
    "normalize/layer_norm": ("normalize/layer_norm/layer_norm.c", "/ WIDTH", "/ (WIDTH - 1)"),
    "reduce/sum": ("reduce/sum/sum.c", "size - half", "half"),
    "reduce/top_k": ("reduce/top_k/top_k.c", "place > 0", "place > 1"),
    "reduce/prefix_sum": ("reduce/prefix_sum/prefix_sum.c", "i >= stride", "i > stride"),
    "quantize/decode": (
        "quantize/package/quantize.c",
        "codes[i] * scale",
        "codes[i] * scale * 1.01",
    ),
}


def test_each_reference_catches_a_bug_in_its_kernel(starter):
    for bug in BUGS.values():
        starter.edit(*bug)
    results = starter.run("--arch", "dav-3510", "--retries", "0", "--exclude", "collective/")
    assert starter.process.returncode == 1
    assert having("FAIL", results) == {*BUGS, "vector/add[SIZE=1]", "vector/add[SIZE=65536]"}
    assert starter.logs().count(", expected ") >= len(BUGS)


@pytest.mark.parametrize(
    ("fault", "status", "output", "attempts"),
    [
        ("", "PASS", "came back unchanged", 1),
        ("corrupts", "FAIL", "first at byte 4097", 2),
        ("loses_heartbeat", "FAIL", "aclrtMalloc failed, ret = 507010", 2),
        ("absent", "SKIP", "this machine has no NPU", 1),
    ],
)
def test_the_copy_through_a_stand_in_libascendcl(starter, fault, status, output, attempts):
    home = install_cann(starter.scratch / "cann")
    variables = {"STAND_IN_CARD": fault, "ASCEND_HOME_DIR": str(home)}
    [result] = starter.run("--filter", "acl_copy", cards="virtual:2", **variables).values()
    assert (result["status"], len(result["attempts"])) == (status, attempts)
    assert output in starter.logs()
