"""Which line of a log is taken for the cause, and which failures count as one."""

import json
import random
from pathlib import Path

import pytest

from presmoke.causes.diagnosis import diagnose, signature_of
from presmoke.causes.groups import causes_of
from presmoke.model.case import Stage
from presmoke.report.excerpts import quote_failure
from tests.report.journals import Story
from tests.support.samples import SAMPLES, needs_samples

LOGS = Path(__file__).parent / "logs"
CMAKE = "-- Performing Test HAVE_X - Failed\nCMake Error at CMakeLists.txt:4 (message):\n  no ASC\n"
PYTHON = """Traceback (most recent call last):
  File "verify.py", line 3, in <module>
    print("error: never printed")
numpy.exceptions.AxisError: axis 2 is out of bounds
"""
UNIFIED = "--- a\t2026-01-01\n+++ b\t2026-01-01\n@@ -7,4 +7,4 @@\n 1\n 2\n-5\n+4\n 6\n"
FAILS = PYTHON.rpartition("numpy")[0] + "RuntimeError: launch failed\n"
DURING = "During handling of the above exception, another exception occurred:"
WRONG = "out[3] = 4.5, expected 5.0"


def causes(tmp_path, outputs, rc=1):
    story = Story(tmp_path)
    for case_id, output in outputs.items():
        story.case(case_id, rc=rc, output=output)
    return causes_of(story.load())


@pytest.mark.parametrize(
    ("output", "rc", "headline"),
    [
        (
            "a.c:1:2: warning: error-prone\na.c:5:1: error: no\nmake: *** Error 1\n",
            2,
            "a.c:5:1: error: no",
        ),
        (CMAKE, 1, "CMake Error at CMakeLists.txt:4 (message): no ASC"),
        (PYTHON, 1, "numpy.exceptions.AxisError: axis 2 is out of bounds"),
        ("cannot read the cache\n[ERROR] launch\n[ERROR] sync\n", 1, "[ERROR] launch"),
        ("0 errors\nerrors: 0\ntest failed!\nbye\n", 1, "test failed!"),
        ("开始\n精度比对失败\n结束\n", 1, "精度比对失败"),
        ("\x1b[1;31merror:\x1b[0m in colour\n", 1, "error: in colour"),
        ("ok\n" * 100_000 + "EZ9999: inner fault\n" + "ok\n" * 100, 1, "EZ9999: inner fault"),
        ("first\nthe last words\n\n", 3, "the last words"),
        ("", 3, "exit code 3, and no output"),
        ("max error: 0.0012\n", 139, "ended by SIGSEGV"),
        ("[ERROR] no stream\n", 139, "ended by SIGSEGV, after: [ERROR] no stream"),
        ("bad tile\nmake: *** [Makefile:2: gen] Error 3\n", 2, "bad tile"),
        ("a.sh: line 1: lspci: command not found\n" + "ok\n" * 9 + "error: no", 1, "error: no"),
        ("=== FAILURES ===\n/t.py:5: KeyError: 1\n=== 1 failed ===\n", 1, "/t.py:5: KeyError: 1"),
        ("FAILED t.py::test_a - KeyE...\n=== 1 failed ===\n", 1, "FAILED t.py::test_a"),
        ("3c3\n< 5\n---\n> 4\n", 1, 'the output differs at line 3: "< 5" against "> 4"'),
        ("2a3\n> error: 4\n", 1, 'the output differs at line 2: "> error: 4"'),
        (UNIFIED, 1, 'the output differs at line 9: "-5" against "+4"'),
        ("1,9000d0\n" + "< 1\n" * 9000, 1, 'the output differs at line 1: "< 1"'),
        ("[ERROR] no stream\n1d0\n< 1\n", 1, "[ERROR] no stream"),
        ("a.bin b.bin differ: byte 3, line 1\n", 1, "a.bin b.bin differ: byte 3, line 1"),
        (f"{WRONG}\nfreeing\n[INFO] device reset ok\n", 1, WRONG),
        (f"{WRONG}\ntest failed!\n", 1, WRONG),
        ("sum is 7\n" + "INFO: closing\n" * 50, 1, "sum is 7"),
        ("[INFO] retried after ret = 507033\n", 1, "exit code 1, and no error in the output"),
        ("[ERROR] no cache\n" + "ok\n" * 200 + FAILS, 1, "RuntimeError: launch failed"),
        (FAILS.replace("launch failed", "[1, 2]") + "bye\n", 1, "RuntimeError: [1, 2]"),
        ("[ERROR] no stream\n" + FAILS, 1, "[ERROR] no stream"),
        (PYTHON + f"\n{DURING}\n\n" + FAILS, 1, PYTHON.splitlines()[-1]),
        ("launching\n", 139, "ended by SIGSEGV"),
        ("launching\n", 124, "timeout"),
        ("[ERROR] link down\nwaiting\n", 124, "timeout, after: [ERROR] link down"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_first_error_is_the_headline(tmp_path, output, rc, headline):
    (cause,) = causes(tmp_path, {"add": output}, rc)
    assert cause.headline == headline


@pytest.mark.parametrize(
    "directory",
    [LOGS, LOGS / "frameworks", pytest.param(SAMPLES / "logs", marks=needs_samples)],
    ids=["own", "frameworks", "shared"],
)
@pytest.mark.parametrize("padding", [0, 3000], ids=["alone", "in the middle"])
def test_real_logs_get_the_right_line_and_the_right_groups(tmp_path, directory, padding):
    expected = json.loads((directory / "expected.json").read_text())
    story, filler = Story(tmp_path), "[INFO] copied a tile\n" * padding
    for name, right in expected.items():
        # These end a stage, and are only looked for near its end.
        after = "" if name in ("dash_unset.log", "make_no_rule.log") else filler
        story.case(name, rc=right["exit"], output=filler + (directory / name).read_text() + after)
    for cause in causes_of(story.load()):
        group = expected[cause.first.case.id]["group"]
        members = [name for name, right in expected.items() if right["group"] == group]
        assert [result.case.id for result in cause.results] == members
        for result, line in cause.headlines.items():
            assert any(part in line for part in expected[result.case.id]["cause"]), line


def traceback(file, error, function="<module>"):
    frame = f'  File "{file}", line 3, in {function}\n    go()\n'
    return f"Traceback (most recent call last):\n{frame}{error}\n"


NO_TRITON = traceback("/ci/k.py", "ModuleNotFoundError: No module named 'triton'", "fast_path")


@pytest.mark.parametrize(
    ("add", "mul", "are_one"),
    [
        ("/ci/a/../inc/k.h:3:1: error: no T", "/ci/b/../inc/k.h:3:1: error: no T", True),
        ("../inc/k.h:3:1: error: no T", "../inc/other.h:3:1: error: no T", False),
        ("main.c:3:1: error: no T", "main.c:3:1: error: no T", False),
        ("add.c:1:9: fatal error: k.h: gone", "mul.c:7:9: fatal error: k.h: gone", True),
        ("add.c:1:9: fatal error: k.h: gone", "mul.c:1:9: fatal error: j.h: gone", False),
        ("set device 0 failed: 507033", "[ERROR] open device 1, ret = 507033", True),
        ("[ERROR] sync failed, ret=507015", "[ERROR] sync failed, ret=507015", False),
        (
            "error: pid 81 got no licence at 10:01:00",
            "error: pid 9 got no licence at 11:45:10",
            True,
        ),
        ("error: tile 48 is too large", "error: tile 96 is too large", False),
        ("error: cannot open input/x.bin", "error: cannot open input/x.bin", False),
        ("error: cannot open /data/x.bin", "error: cannot open /data/x.bin", True),
        ("[ERROR] result mismatch at 0", "[ERROR] result mismatch at 0", False),
        ("ERROR: test failed!", "ERROR: test failed!", False),
        ("", "", False),
        (traceback("/ci/k.py", "KeyError: 1"), traceback("/ci/k.py", "KeyError: 1"), True),
        (traceback("/ci/a.py", "KeyError: 1"), traceback("/ci/m.py", "KeyError: 1"), False),
        (traceback("/ci/k.py", "AssertionError"), traceback("/ci/k.py", "AssertionError"), False),
        (NO_TRITON + "error: no tiling", NO_TRITON + "error: no stream", False),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_failures_are_one_cause_only_if_they_surely_are(tmp_path, add, mul, are_one):
    assert len(causes(tmp_path, {"v/add": add, "v/mul": mul})) == (1 if are_one else 2)


def test_each_hang_is_its_own_cause(tmp_path):
    assert len(causes(tmp_path, dict.fromkeys(["add", "mul"], "[ERROR] link down\n"), 124)) == 2


def test_the_values_of_a_matrix_share_an_error_in_their_own_file(tmp_path):
    outputs = dict.fromkeys(["add[n=1]", "add[n=2]", "mul"], "main.c:3:1: error: no T\n")
    assert [len(cause.results) for cause in causes(tmp_path, outputs)] == [2, 1]


OLD = "{root}/k.c:3:1: error: no T\n"
CTEST = "The following tests FAILED:\n\t  2 - add (Failed)\n"
PYTEST = (
    "___ test_{0} ___\nE   KeyError: 1\n\nt.py:5: KeyError\n=== 1 failed, {1} passed in {1}s ===\n"
)


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (OLD, OLD.replace(":3:", ":9:"), True),
        ("error: no {out}/.build/add/x.bin", "error: no {out}/.build/add/x.bin", True),
        (traceback("{root}/v.py", "KeyError: 1"), traceback("{root}/v.py", "KeyError: 1"), True),
        (PYTEST.format("add", 3), PYTEST.format("add", 4), True),
        ("", "", True),
        (PYTEST.format("add", 3), PYTEST.format("mul", 3), False),
        (OLD, OLD.replace("no T", "no U"), False),
        (OLD, OLD + "{root}/k.c:8:1: error: no U\n", False),
        (OLD, OLD + OLD.replace(":3:", ":9:"), False),
        (CTEST, CTEST + "\t  3 - mul (Failed)\n", False),
        ("max error 0.002\ntest failed!", "max error 97.5\ntest failed!", False),
        ("error: 2 of 64 values differ", "error: 64 of 64 values differ", False),
        ("[ERROR] no cache\nbad tile", "[ERROR] no cache\nbad stream", False),
        ("1c1\n< 1\n---\n> 2\n3d2\n< 9\n", "1c1\n< 1\n---\n> 7\n3d2\n< 9\n", False),
        (f"{WRONG}\n[INFO] reset", f"{WRONG}1\n[INFO] reset", False),
        (OLD * 500, OLD * 500, False),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_failure_is_the_same_in_another_run_only_if_all_its_errors_are(
    tmp_path, before, after, is_same
):
    def story(name, output):
        root, out = f"/{name}/ops", tmp_path / name
        return Story(out, root=root).case("add", rc=1, output=output.format(root=root, out=out))

    story("ci", before).report()
    (stored,) = json.loads((tmp_path / "ci/report.json").read_text())["results"]
    record = story("home", after).load()
    signature = signature_of(record, record.results[0])
    assert (signature is not None and signature == stored["fingerprint"]) == is_same


def test_the_sample_logs_keep_the_signatures_that_the_last_release_stored(tmp_path):
    stored = json.loads((LOGS / "signatures.json").read_text())
    story = Story(tmp_path)
    for name, right in json.loads((LOGS / "expected.json").read_text()).items():
        story.case(name, rc=right["exit"], output=(LOGS / name).read_text())
    record = story.load()
    assert {r.case.id: signature_of(record, r) for r in record.results} == stored


def test_a_failure_whose_log_is_gone_has_no_signature(tmp_path):
    record = Story(tmp_path).case("add", rc=1, output="error: no T").load()
    (tmp_path / record.results[0].deciding.files.stage_log(Stage.RUN)).unlink()
    lost = signature_of(record, record.results[0])
    assert lost is None


def test_any_jumble_of_real_lines_has_a_cause_that_is_marked_once(tmp_path):
    logs = sorted(LOGS.rglob("*.log"))
    lines = [line for log in logs for line in log.read_text().splitlines()]
    rng, story = random.Random(1), Story(tmp_path)
    for number in range(300):
        start = rng.randrange(len(lines))
        picked = lines[start : start + rng.randrange(30)] + rng.sample(lines, 5)
        cut = [line[: rng.randrange(200)] for line in picked if rng.random() < 0.9]
        story.case(str(number), rc=1, output=rng.choice(["\n", "\r\n", "\r"]).join(cut))
    record = story.load()
    for result in record.results:
        diagnosis = diagnose(record, result.deciding)
        marks = sum(quote.is_cause for quote in quote_failure(record, result.deciding, 2, 2))
        assert diagnosis.headline and marks == (diagnosis.offset is not None)


def test_a_cause_deep_in_a_long_log_is_shown_marked_in_its_context(project, tmp_path):
    steps = "".join(f"step {number}, max error: 0.0\n" for number in range(20_000))
    output = f"{steps}compiling k.c\nk.c:3:1: error: no T\n    3 | T x;\n{steps}"
    run_dir = Story(tmp_path / "run").case("add", rc=1, output=output).write()
    console = project.command("report", run_dir).stdout
    assert "      | compiling k.c\n    > | k.c:3:1: error: no T\n      |     3 | T x;" in console
    assert "k.c\nk.c:3:1: error: no T    <-- cause\n" in (run_dir / "FINAL_REPORT.md").read_text()
    assert "k.c\n<mark>k.c:3:1: error: no T</mark>\n" in (run_dir / "report.html").read_text()


def test_a_child_that_crashes_after_a_harmless_line_is_reported_by_its_signal(project):
    crash = "sh -c 'echo max error: 0.0; kill -SEGV $$'"
    project.case("passes_it_on", run=f"{crash}; exit $?")
    project.case("hides_it", run=f"{crash} || {{ echo '[ERROR] run failed'; exit 1; }}")
    assert all("SIGSEGV" in result.cause for result in project.run(retries=0).report.results)


def test_an_endless_log_is_reported_by_its_head_its_first_error_and_its_tail(project):
    noise = "head -c 30000000 /dev/zero | tr '\\0' '&'"
    project.case("loud", run=f"echo FIRST; seq 100; echo error: EARLY; {noise}; echo LAST; exit 1")
    run = project.run()
    failure = run.junit.find(".//failure").text
    assert run["loud"].cause == "error: EARLY"
    assert all(len((node.text or "").encode()) < 64_000 for node in run.junit.iter())
    for text in (failure, run.read("FINAL_REPORT.md"), run.read("report.html")):
        head = text.index("FIRST\n1\n")
        assert head < text.index("cut ...]", head) < text.index("LAST\n", head)
        assert len(text) < 100_000
    assert "&LAST\n" in run.stdout and len(run.stdout) < 12_000


def test_a_failure_that_no_exit_code_shows_has_a_cause_that_says_why(project):
    project.case("faults", run="echo sync failed, ret = 507035; echo done")
    project.case("hangs", run="echo result is wrong; sleep 60", forbid=["is wrong"], timeout=0.5)
    project.case("promises", run=": $PRESMOKE_JUNIT; echo 1 retry failed")
    run = project.run(retries=0)
    assert [result.cause for result in run.report.results] == [
        "runtime error 507035: vector core exception, in: sync failed, ret = 507035",
        "forbidden output: is wrong, and then a timeout",
        "inner tests: it wrote no file to PRESMOKE_JUNIT",
    ]


def test_a_diff_and_a_wrong_result_are_named_in_the_summary(project):
    for name, flags in (("normal", "--color=always"), ("unified", "-u --color=always")):
        project.write(f"cases/{name}/golden", "1\n2\n3\n")
        project.case(name, run="printf '1\\n2\\n4\\n' > out", verify=f"diff {flags} golden out")
    project.case("tidy", run="echo 'y[3] is 4, expected 5'; echo '[INFO] device reset ok'; exit 1")
    summary = project.run(retries=0).stdout.partition("Presmoke Summary:")[2]
    assert 'cause: the output differs at line 3: "< 3" against "> 4"' in summary
    assert 'cause: the output differs at line 3: "-3" against "+4"' in summary
    assert "cause: y[3] is 4, expected 5" in summary
