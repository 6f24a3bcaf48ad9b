"""Real runs that several tests read."""

import pytest

from tests.report.helpers import HOSTILE, HOSTILE_ID, load_junit_schema
from tests.support.npu_smi import info_table, install_npu_smi
from tests.support.project import Project, on_card
from tests.support.tools import need


def new_project(tmp_path_factory, name):
    base = tmp_path_factory.mktemp(name)
    return Project(base / "ops", base / "host")


@pytest.fixture(scope="session")
def red_run(tmp_path_factory):
    """One broken header that fails three builds, a wrong result, a skip and two passes."""
    need("cc")
    project = new_project(tmp_path_factory, "red")
    project.write("include/tiling.h", "int tiles(int n) { return n / TILE_SIZE; }\n")
    for case_id in ("attention/flash", "attention/paged", "deep/down/sparse"):
        project.write(f"cases/{case_id}/kernel.c", '#include "tiling.h"\n')
        project.case(case_id, build='cc -I"$PRESMOKE_PROJECT_ROOT/include" -fsyntax-only kernel.c')
    project.write("cases/norm/verify.py", 'raise ValueError("17 of 4096 values differ")\n')
    project.case("norm", run="echo launched", verify="python3 verify.py", tags=["nightly"])
    project.case("vector/add", run="sleep 0.3; echo test pass")
    project.case("算子/乘法")
    project.case("old", skip="needs a 950")
    return project.run(retries=0, price_per_hour=36, currency="CNY").assert_all_agree(1)


@pytest.fixture(scope="session")
def bad_card_run(tmp_path_factory):
    """Card 1 has a device fault in every case, and is left with memory and a process on it."""
    project = new_project(tmp_path_factory, "bad-card")
    install_npu_smi(project, [0, 1])
    (project.notes / "later").write_text(info_table([0, 1], memory={1: 19000}, pids={1: [4821]}))
    fault = (
        "cp $NOTES/later $NOTES/next; mv $NOTES/next $NOTES/npu-smi.info; echo error 507010; false"
    )
    project.cases(8, run=on_card(1, fault, "sleep 0.3"))
    run = project.run(cards="0,1", jobs=4, sample_interval=0.2).assert_all_agree(0)
    assert run.quarantined == [1]
    return run


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    """Three slots on each of two cards, with one case of each kind that is not plain."""
    project = new_project(tmp_path_factory, "shared")
    project.cases(6, run="sleep 0.3")
    first = '[ "$PRESMOKE_ATTEMPT" != 1 ] ||'
    project.case("a_hungry", run=f"sleep 0.2; {first} {{ echo out of memory; exit 1; }}")
    project.case("a_picky", run=on_card(0, "exit 3", "true"), exclusive=True)
    project.case("races", run=f"{first} exit 1", flaky="a race in the tiling")
    project.case("unready", run="false", xfail="no fp8 yet")
    summary = project.notes / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    run = project.run(npu_slots=3, jobs=8, env=env)
    run.step_summary = summary.read_text()
    return run.assert_all_agree(1)


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    """Hostile text as output, as an id, as a tag and as reasons, on GitHub Actions."""
    project = new_project(tmp_path_factory, "hostile")
    (project.notes / "text").write_bytes(HOSTILE.encode() + b"\xff\xfe\n")
    project.case(HOSTILE_ID, run="cat $NOTES/text; exit 3", tags=["<b>tag</b>"])
    project.case("skips", run="head -n 1 $NOTES/text; exit 77")
    project.case("told", skip="=1+1 | <img src=x onerror=alert(1)>\t]]>\n::error::told\uffff")
    project.case("passes", run="cat $NOTES/text")
    summary = project.notes / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    run = project.run("-v", retries=0, env=env)
    run.step_summary = summary.read_text()
    return run.assert_all_agree(1)


@pytest.fixture(scope="session")
def junit_schema():
    return load_junit_schema()
