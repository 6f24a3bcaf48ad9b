"""Inner results that are not what they seem, as the real tools write them."""

import os
import subprocess
import sys

import pytest

from presmoke.causes.inner_tests import summarise
from presmoke.model.outcome import InnerTests

SUBTESTS = """
def test_{}(subtests):
    for skips in {}:
        with subtests.test():
            if skips: pytest.skip("no card")
"""


def of_pytest(directory, source):
    (directory / "test_a.py").write_text(f"import pytest\n{source}")
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml"]
    environ = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(command, cwd=directory, env=environ, capture_output=True, check=False)
    return summarise(directory / "out.xml")


def of_text(directory, text):
    (directory / "out.xml").write_text(text)
    return summarise(directory / "out.xml")


def test_a_pytest_session_that_exits_early_with_0_is_cut_short(tmp_path):
    tests = of_pytest(tmp_path, "def test_a(): pass\ndef test_b(): pytest.exit('bye', 0)")
    assert tests.passed == 1 and "cut short" in tests.problem


def test_a_test_with_a_skipped_subtest_passes_only_if_another_passed(tmp_path):
    assert of_pytest(tmp_path, SUBTESTS.format("a", (0, 1))) == InnerTests(passed=1)
    all_skipped = SUBTESTS.format("a", (1, 1)) + SUBTESTS.format("b", (1,))
    assert of_pytest(tmp_path, all_skipped) == InnerTests(skipped=2, skip_reason="no card")


def test_a_file_that_skips_itself_at_import_gives_its_reason(tmp_path):
    tests = of_pytest(tmp_path, "pytest.importorskip('absent')")
    assert tests.skip_reason.startswith("could not import 'absent'")


@pytest.mark.needs("g++", "googletest")
def test_googletests_that_never_started_do_not_pass(tmp_path):
    (tmp_path / "a.cc").write_text("""#include <gtest/gtest.h>
        struct A : testing::Test { static void SetUpTestSuite() { if (getenv("SUITE")) FAIL(); } };
        struct E : testing::Environment { void SetUp() { if (getenv("ALL")) GTEST_SKIP(); } };
        auto *environment = testing::AddGlobalTestEnvironment(new E);
        TEST_F(A, One) {}
        TEST(B, Two) {}
        TEST(B, DISABLED_Off) {}
    """)
    subprocess.run(["g++", "a.cc", "-lgtest", "-lgtest_main", "-pthread"], cwd=tmp_path, check=True)

    def passes(*flags, **variables):
        command = [tmp_path / "a.out", f"--gtest_output=xml:{tmp_path}/out.xml", *flags]
        subprocess.run(command, env={"TZ": "CST-8", **variables}, capture_output=True)
        tests = summarise(tmp_path / "out.xml")
        return tests.passed and not tests.failed and not tests.problem

    assert passes() and passes("--gtest_filter=B.*")
    assert not (passes(SUITE="1") or passes(ALL="1") or passes("--gtest_list_tests"))


def test_fewer_tests_than_declared_or_one_that_did_not_run_do_not_pass(tmp_path):
    suite = '<testsuite tests="{}"><testcase name="a"/><testcase name="b" {}/></testsuite>'
    assert of_text(tmp_path, suite.format(2, "")) == InnerTests(passed=2)
    assert "2 of 3 tests" in of_text(tmp_path, suite.format(3, "")).problem
    for attribute in ('status="notrun"', 'result="interrupted"'):
        assert of_text(tmp_path, suite.format(2, attribute)).first_failure == "b"


def test_a_failure_that_catch2_allows_is_a_skip(tmp_path):
    text = """<testsuites><testsuite name="a" errors="0" failures="0" tests="5" hostname="tbd">
        <testcase classname="a.global" name="passes" time="0.000" status="run"/>
        <testcase classname="a.global" name="may fail" time="0.000" status="run">
        <skipped message="{}"/><failure message="1 == 2" type="CHECK">FAILED</failure>
        </testcase></testsuite></testsuites>"""
    reason = "TEST_CASE tagged with !mayfail"
    assert of_text(tmp_path, text.format(reason)) == InnerTests(
        passed=1, skipped=1, skip_reason=reason
    )
    assert of_text(tmp_path, text.format("no card")).failed == 1
