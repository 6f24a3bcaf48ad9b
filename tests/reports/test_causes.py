"""Which line of a log is taken for the cause, and which failures count as one."""

import pytest

from presmoke.record.fold import load_run
from presmoke.report.causes import causes_of
from tests.reports.journals import Story

CMAKE = "-- Performing Test HAVE_X - Failed\nCMake Error at CMakeLists.txt:4 (message):\n  no ASC\n"
PYTHON = """Traceback (most recent call last):
  File "verify.py", line 3, in <module>
    print("error: never printed")
numpy.exceptions.AxisError: axis 2 is out of bounds
"""


def causes(tmp_path, outputs, rc=1):
    story = Story(tmp_path)
    for case_id, output in outputs.items():
        story.case(case_id, rc=rc, output=output)
    return causes_of(load_run(story.write()))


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
    ("add", "mul", "are_one"),
    [
        ("../inc/k.h:3:1: error: no T", "/src/inc/k.h:3:1: error: no T", True),
        ("../inc/k.h:3:1: error: no T", "../inc/other.h:3:1: error: no T", False),
        ("add.c:1:9: fatal error: k.h: gone", "mul.c:7:9: fatal error: k.h: gone", True),
        ("add.c:1:9: fatal error: k.h: gone", "mul.c:1:9: fatal error: j.h: gone", False),
        ("[ERROR] (81) 10:01 add at 0x7f: 507015", "[ERROR] (9) 11:45 mul at 0xa0: 507015", True),
        ("[ERROR] launch: 507015", "[ERROR] launch: 207001", False),
        ("error: /b/v/add/out.bin is empty", "error: /b/v/mul/out.bin is empty", True),
    ],
)
def test_failures_are_one_cause_if_only_places_numbers_and_names_differ(
    tmp_path, add, mul, are_one
):
    assert len(causes(tmp_path, {"v/add": add, "v/mul": mul})) == (1 if are_one else 2)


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
    assert "&LAST\n" in run.stdout and len(run.stdout) < 10_000
