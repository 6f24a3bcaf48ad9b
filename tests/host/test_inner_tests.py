"""Reading the JUnit files that cases write, as the real tools write them."""

import os
import random
import subprocess
import sys

import pytest

from presmoke.causes import inner_tests
from presmoke.causes.inner_tests import read_tests, summarise
from presmoke.model.outcome import InnerTests

WHOLE = (
    '<testsuite name="s"><testcase classname="c" name="good" time="0.5"/>'
    '<testcase name="bad"><failure message="1 &lt; 2">算子</failure></testcase></testsuite>'
)


def statuses(path):
    return {test.full_name: test.status.value for test in read_tests(path)}


def test_pytests_output(tmp_path):
    (tmp_path / "test_a.py").write_text("""
import pytest
@pytest.fixture
def broken(): raise OSError("no card")
def test_skips(): pytest.skip("needs 8 cards")
def test_passes(): pass
def test_fails(): assert 1 == 2
def test_errs(broken): pass
""")
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml"]
    environ = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True)
    assert summarise(tmp_path / "out.xml") == InnerTests(
        passed=1,
        failed=2,
        skipped=1,
        first_failure="test_a.test_fails",
        skip_reason="needs 8 cards",
    )
    assert "assert 1 == 2" in read_tests(tmp_path / "out.xml")[2].detail


@pytest.mark.needs("g++", "googletest")
def test_googletests_output(tmp_path):
    (tmp_path / "a.cc").write_text("""#include <gtest/gtest.h>
        TEST(A, Passes) {}
        TEST(A, Fails) { EXPECT_EQ(1, 2); GTEST_SKIP(); }
        TEST(A, Skips) { GTEST_SKIP() << "no card"; }
        TEST(A, DISABLED_Off) {}
    """)
    subprocess.run(["g++", "a.cc", "-lgtest", "-lgtest_main", "-pthread"], cwd=tmp_path, check=True)
    run = [tmp_path / "a.out", f"--gtest_output=xml:{tmp_path}/out.xml"]
    subprocess.run(run, capture_output=True)
    wanted = {"A.Passes": "PASS", "A.Fails": "FAIL", "A.Skips": "SKIP", "A.DISABLED_Off": "SKIP"}
    assert statuses(tmp_path / "out.xml") == wanted
    subprocess.run([*run, "--gtest_filter=Typo.*"], capture_output=True, check=True)
    assert summarise(tmp_path / "out.xml") == InnerTests()


@pytest.mark.needs("ctest")
def test_ctests_output(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text("""
        add_test(passes true)
        add_test(fails sh -c "echo wrong sum; exit 1")
        add_test(skips sh -c "exit 77")
        add_test(off true)
        add_test(unbuilt ./missing)
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
        set_tests_properties(off PROPERTIES DISABLED TRUE)
    """)
    subprocess.run(["ctest", "--output-junit", "out.xml"], cwd=tmp_path, capture_output=True)
    wanted = {"passes": "PASS", "fails": "FAIL", "skips": "SKIP", "off": "SKIP", "unbuilt": "FAIL"}
    assert statuses(tmp_path / "out.xml") == wanted
    assert read_tests(tmp_path / "out.xml")[1].detail == "wrong sum"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "not well-formed"),
        ("<html/>", "its root is <html>"),
        ('<?xml version="1.0" encoding="what"?><testsuite/>', "not well-formed"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>', "DOCTYPE"),
        ("<testsuite>" * 200, "nested deeper"),
        (f"<testsuite>{'<testcase/>' * 11}</testsuite>", "limit of 10 tests"),
        (WHOLE + " " * 2**20, "limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, monkeypatch, content, problem):
    monkeypatch.setattr(inner_tests, "MAX_BYTES", 2**20)
    monkeypatch.setattr(inner_tests, "MAX_TESTS", 10)
    (tmp_path / "out.xml").write_text(content)
    assert problem in summarise(tmp_path / "out.xml").problem


@pytest.mark.parametrize(
    ("start", "encoding"), [("\r\n ", "utf-8"), ("", "utf-8-sig"), ("", "utf-16")]
)
def test_a_file_that_a_script_wrote_reads_like_a_clean_one(tmp_path, start, encoding):
    (tmp_path / "out.xml").write_text(f'{start}<?xml version="1.0"?>\r\n{WHOLE}\r\n', encoding)
    assert summarise(tmp_path / "out.xml") == InnerTests(passed=1, failed=1, first_failure="bad")


def test_a_failure_outside_any_test_counts(tmp_path):
    for suite in ('<testsuite errors="1"><testcase/>', "<testsuite><testcase/><error/>"):
        (tmp_path / "out.xml").write_text(f"{suite}</testsuite>")
        assert summarise(tmp_path / "out.xml").failed == 1


def test_no_torn_or_damaged_file_raises(tmp_path):
    path, whole, rng = tmp_path / "out.xml", WHOLE.encode(), random.Random(1)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert summarise(path).problem
        path.write_bytes(whole[:length] + rng.randbytes(1) + whole[length + 1 :])
        summary = summarise(path)
        assert summary.problem or summary.passed + summary.failed


@pytest.mark.parametrize("hosts", [None, "local:1"])
def test_each_attempt_has_a_file_of_its_own_which_is_kept(project, hosts):
    fresh = '[ ! -e "$PRESMOKE_JUNIT" ]'
    good = "<testsuite><testcase name='$PRESMOKE_ATTEMPT'/></testsuite>"
    project.case("good", run=f'{fresh}; echo "{good}" > "$PRESMOKE_JUNIT"', verify="true")
    project.case("pipe", run='mkfifo "$PRESMOKE_JUNIT"')
    project.case("none")
    run = project.run(repeat=2, hosts=hosts)
    tests = {
        case: [event.get("tests") for event in run.events("stage_finished", case=case, attempt=1)]
        for case in ("good", "pipe", "none")
    }
    assert tests["good"][:2] == [{"passed": 1}] * 2 and not any(tests["none"])
    assert tests["pipe"][0] == {"problem": "it is not a regular file"}
    for number, event in enumerate(run.events("attempt_finished", case="good"), 1):
        kept = run.directory / event["directory"] / "results/junit/good__npu.xml"
        assert statuses(kept) == {str(number): "PASS"}
