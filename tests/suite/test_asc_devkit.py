"""An asc-devkit checkout: its manifest and the preset, with stand-ins for its runners."""

import json
from itertools import pairwise

import pytest

from presmoke.model.case import Stage
from presmoke.suite.manifest import MANIFEST
from tests.settings.helpers import cases_of, refusal, selection
from tests.support.samples import SAMPLES, needs_samples

REAL = SAMPLES / "asc-devkit"
RUNNERS = "scripts/presmoke/cases"
CONSUMERS = ["aclnn_invocation", "aclop_invocation", "onnx_plugin", "tiling_sink_programming"]
SKIPPED = ["tensorflow_builtin", "tensorflow_custom"]
PACKAGES = ["custom_op_static_lib", "custom_op", "parallel_ops_package"]

SMALL = [
    *({"case": f"ops/{name}", "supported_modes": ["npu"]} for name in CONSUMERS + PACKAGES),
    *({"case": f"ops/{name}", "skip": True, "skip_reason": "no TensorFlow"} for name in SKIPPED),
    {"case": "tools/ms_sanitizer", "supported_archs": ["dav-2201"], "supported_modes": []},
    {"case": "tools/msprof", "supported_modes": ["npu"], "skip_modes": ["cpu"]},
    {"case": "tools/torch_library_report_tensor", "supported_modes": ["npu"]},
    {"case": "add__1", "source_case": "add", "confidence": "low", "reasons": ["no verify"]},
    {"case": "add__2", "source_case": "add", "supported_archs": ["dav-3510"], "later": "ignored"},
]


def checkout(project, manifest, **stages):
    project.write(MANIFEST, json.dumps(manifest))
    for entry in manifest:
        project.runner(entry["case"], under=RUNNERS, **stages)
        project.write(f"examples/{entry.get('source_case', entry['case'])}/README.md", "")
    return project


def real_checkout(project, **stages):
    for schedule in REAL.glob("dav-*.txt"):
        project.write(f"scripts/presmoke/schedules/{schedule.name}", schedule.read_bytes())
    return checkout(project, json.loads((REAL / "case_runner_manifest.json").read_text()), **stages)


def counts(project, arch):
    """Planned and skipped cases in npu, cpu and sim mode."""
    listing = project.command(
        "list", "--json", arch=arch, modes="npu cpu sim", strict_schedule=True
    )
    assert (listing.code, listing.stderr) == (0, "")
    rows = [(row["mode"], row["skip_reason"] is not None) for row in json.loads(listing.stdout)]
    return [(rows.count((mode, False)), rows.count((mode, True))) for mode in ("npu", "cpu", "sim")]


@needs_samples
def test_the_real_manifest_gives_the_shell_scripts_counts(project):
    real_checkout(project)
    assert counts(project, "dav-2201") == [(299, 2), (207, 12), (258, 2)]
    assert counts(project, "dav-3510") == [(501, 2), (325, 12), (401, 2)]


def test_skips_give_a_row_and_what_is_unsupported_only_a_suggestion(project):
    checkout(project, SMALL)
    assert counts(project, "dav-2201") == [(11, 2), (2, 3), (2, 2)]
    cases = cases_of(project, modes="cpu")
    assert cases["tools/msprof"].skip_reason == "Mode cpu in skip_modes"
    assert cases["ops/tensorflow_custom"].skip_reason == "no TensorFlow"
    assert cases["add__1"].commands[Stage.RUN].directory == f"{project.root}/examples/add"
    for sample in ("add", "add/lib", "ops/new", "ops/new/lib"):
        project.write(f"examples/{sample}/CMakeLists.txt", "")
    assert {s.example: (s.severity, s.hint) for s in selection(project).suggestions} == {
        "add__1": ("warn", "no verify"),
        "add__2": ("info", "Supported archs: dav-3510"),
        "ops/new": ("warn", f"Add {RUNNERS}/ops/new/run.sh"),
    }
    assert refusal(project, arch="dav-2210").endswith("Closest: dav-2201")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"case": "add"},\n', "line 2"),
        ('{"case": "add"}', "Expected `array`"),
        ('[{"case": "add", "skip": "no"}]', "$[0].skip"),
        ('[{"case": "add"}, {"case": "add", "skip": true}]', 'two entries for "add" disagree'),
    ],
)
def test_a_bad_manifest_is_named_with_the_place(project, text, message):
    project.runner("add", under=RUNNERS)
    project.write(MANIFEST, text)
    assert refusal(project).startswith(MANIFEST) and message in refusal(project)


def test_a_manifest_from_windows_is_read_and_a_sample_that_lost_its_runner_is_an_error(project):
    project.runner("add", under=RUNNERS)
    project.write(MANIFEST, '\ufeff[{"case": "add", "skip": true},\r\n{"case": "gone"}]\r\n')
    selected = selection(project)
    assert selected.cases[0].skip_reason and selected.warnings[0].endswith("first gone")
    project.write("examples/gone/CMakeLists.txt", "")
    assert "have a sample but no run.sh, first gone. Closest: add" in refusal(project)


def test_the_presets_rules_hold_and_are_void_for_what_is_not_selected(project):
    cases = cases_of(checkout(project, SMALL), profile=True)
    sanitizer = cases["tools/ms_sanitizer"]
    assert (sanitizer.card_stages, sanitizer.commands[Stage.BUILD].timeout) == ((Stage.BUILD,), 600)
    assert cases["tools/torch_library_report_tensor"].profile_paths == ("result",)
    assert not any(case.profile for case in cases.values() if case.id.startswith("tools/"))
    assert cases["add__1"].profile
    assert [c.id for c in cases.values() if not c.cards] == [
        "ops/custom_op",
        "ops/parallel_ops_package",
    ]
    assert {c.id for c in cases.values() if c.group_lock} == {c for c in cases if "ops/" in c}

    (alone,) = cases_of(project, exact_filter="onnx_plugin").values()
    assert (alone.needs, alone.skip_reason) == ((), None)
    assert len(cases_of(project, "--with-deps", exact_filter="onnx_plugin")) == 3


def test_a_sample_that_prints_its_failure_fails_until_the_rule_is_turned_off(project):
    project.runner("wrong", under=RUNNERS, run="echo 'test failed!'")
    project.runner("wrong_too", under=RUNNERS, verify="echo '[Failed] result error'")
    project.runner(
        "right", under=RUNNERS, build="echo '[Failed]'", run='echo "$PRESMOKE_LOCK_ROOT"'
    )
    project.runner("no_mark", under=RUNNERS, run="echo 'test failed at index 3'")
    project.runner("by_script", under=RUNNERS, verify="echo '[ERROR] result error'")
    project.runner("ms_sanitizer", under=RUNNERS, build="echo 'test failed!'")
    run = project.run(retries=0).assert_all_agree(1)
    assert [name for name, status in run.statuses.items() if status != "FAIL"] == ["right"]
    assert f"\n{run.directory}/.state/" in run.read(run["right"].log_file)
    project.write("presmoke.toml", '[[override]]\nmatch = "*"\nforbid = []')
    project.run().assert_all_agree(0)


def test_only_a_change_that_a_sample_could_feel_selects_everything(project):
    checkout(project, SMALL).write("examples/no_runner/CMakeLists.txt", "")
    project.commit()

    def after_adding(*names):
        project.git("clean", "-qfd")
        for name in names:
            project.write(name, "")
        return selection(project, changed_since="HEAD", allow_empty=True)

    harmless = ["docs/a.png", "tests/api/a.cpp", "README_en.md", "examples/no_runner/a.asc"]
    assert after_adding(*harmless).cases == ()
    assert not after_adding("examples/add/a.asc").is_complete
    for name in ("include/a.h", "impl/a.h", "cmake/a", "examples/a.h", f"{RUNNERS}/_entry.sh"):
        selected = after_adding(*harmless, name)
        assert selected.is_complete
        assert selected.cases[0].why == f"{name} changed, which belongs to no case"


def assert_the_presets_order(run):
    """Judged by the journal, in which all events of a run have one order."""
    at = {
        (event["case"].rpartition("/")[2], event["event"], event.get("stage")): index
        for index, event in enumerate(run.events())
        if "case" in event
    }
    began = {name: at[name, "stage_started", "clean"] for name in CONSUMERS + PACKAGES}
    ended = {name: at[name, "stage_finished", "verify"] for name in CONSUMERS + PACKAGES}
    assert ended["custom_op_static_lib"] < began["custom_op"]
    for name in CONSUMERS:
        assert ended["custom_op"] < began[name]
        assert ended[name] < at["parallel_ops_package", "stage_started", "run"]
        assert ended[name] < at["custom_op", "stage_started", "cleanup"]


# noclobber makes the redirection fail if another run stage has this card.
HOLDS_ITS_CARD = """
case $PRESMOKE_CASE in */custom_op | */parallel_ops_package | */ms_sanitizer) exit;; esac
set -eC; : > "$NOTES/card$ASCEND_RT_VISIBLE_DEVICES"; sleep 0.01
rm "$NOTES/card$ASCEND_RT_VISIBLE_DEVICES"
"""


@pytest.mark.parametrize(
    ("make", "passed"),
    [
        pytest.param(real_checkout, 299, marks=needs_samples, id="real"),
        pytest.param(lambda project, **stages: checkout(project, SMALL, **stages), 11, id="small"),
    ],
)
def test_a_full_run_passes_in_the_presets_order_with_one_lease_to_a_card(project, make, passed):
    make(project, run=HOLDS_ITS_CARD)
    (stale := project.opp / "vendors/customize").mkdir(parents=True)
    run = project.run(cards="virtual:4", jobs=2, retries=0, env={"STRICT_SCHEDULE": 1})

    assert vars(run.assert_all_agree(0).report.summary) == {"PASS": passed, "FAIL": 0, "SKIP": 2}
    assert_the_presets_order(run)
    steps = [(a.cards, s) for r in run.report.results for a in r.attempts for s in a.steps]
    leases = sorted(
        (cards, s.started, s.started + s.duration_s) for cards, s in steps if s.npu_slot
    )
    assert len(leases) == passed - 2
    assert all(one[2] <= other[1] for one, other in pairwise(leases) if one[0] == other[0])
    assert not stale.exists()
