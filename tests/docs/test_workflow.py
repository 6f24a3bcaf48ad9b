"""Run the steps of the manual's GitHub workflow, with copies in place of its actions."""

import json
import shutil

import pytest
import yaml

from tests.docs.pages import blocks, shell

JOBS = yaml.safe_load(blocks("docs/ci.md")[0][1])["jobs"]


def inputs(job, action):
    (step,) = (s for s in JOBS[job]["steps"] if s.get("uses", "").startswith(f"actions/{action}@"))
    return step["with"]


def run_job(project, job, **env):
    script = "\n".join(step["run"] for step in JOBS[job]["steps"] if "run" in step)
    return shell(project, script, CI="true", GITHUB_ACTIONS="true", **env)


@pytest.fixture
def workflow(project, make_project):
    """Each shard gets a fresh clone of `project`, and the last job an empty directory."""
    project.program("pip", "")
    project.cases(3)
    project.case("skipped", skip="waits for a new driver")
    project.commit()

    def run(base_ref="", shards=JOBS["shard"]["strategy"]["matrix"]["shard"]):
        last = make_project("verdict")
        downloads = last.root / inputs("verdict", "download-artifact")["path"]
        for shard in map(str, shards):
            clone = make_project(f"clone{shard}")
            clone.git("clone", str(project.root), ".")
            run_job(clone, "shard", SHARD=shard, GITHUB_BASE_REF=base_ref, NPU_CARDS="virtual:2")
            out = clone.root / inputs("shard", "upload-artifact")["path"]
            shutil.copytree(out, downloads / f"shard-{shard}", ignore=shutil.ignore_patterns(".*"))
        done = run_job(last, "verdict", GITHUB_STEP_SUMMARY=str(project.notes / "summary"))
        report = json.loads(
            last.read(f"{inputs('verdict', 'upload-artifact')['path']}/report.json")
        )
        return done.returncode, {row["example"]: row["status"] for row in report["results"]}

    return run


def test_main_runs_every_case_and_leaves_a_history_to_cache(project, workflow):
    passes = dict.fromkeys(["case00", "case01", "case02"], "PASS")
    assert workflow() == (0, {**passes, "skipped": "SKIP"})
    assert "waits for a new driver" in "".join(project.noted("summary"))
    assert (project.root.parent / "clone1" / inputs("shard", "cache/save")["path"]).exists()


@pytest.mark.parametrize(
    ("broken", "outcome"), [("case01", (1, {"case01": "FAIL"})), (None, (0, {}))]
)
def test_a_pull_request_runs_what_it_touches(project, workflow, broken, outcome):
    project.git("switch", "-c", "work")
    if broken:
        project.case(broken, run="false")
    project.commit()
    assert workflow(base_ref="main") == outcome


def test_a_lost_shard_makes_the_verdict_red(workflow):
    assert workflow(shards=[1])[0] == 1
