"""`[[suite]]` with `ctest`. The real CTest says what is right."""

import itertools
import re
import subprocess
from xml.etree import ElementTree

import pytest

from presmoke.model.case import Stage
from tests.settings.helpers import cases_of, ids_of, refusal

pytestmark = pytest.mark.needs("ctest")

SUITE = '[[suite]]\nname = "c"\nctest = "build"\n'


def add_test(name, script, **properties):
    """As CMake writes it into a build directory."""
    pairs = " ".join(f"{key} [==[{value}]==]" for key, value in properties.items())
    text = f"add_test([==[{name}]==] /bin/bash -c [==[{script}]==])\n"
    return text + (f"set_tests_properties([==[{name}]==] PROPERTIES {pairs})\n" if pairs else "")


def build_dir(project, *tests, suite=""):
    project.write("build/CTestTestfile.cmake", "".join(tests))
    project.write("presmoke.toml", SUITE + suite)


def ctests_results(project):
    """CTest's JUnit file calls a test that could not start skipped, so its message decides."""
    command = ["ctest", "-j2", "--output-junit", "results.xml"]
    subprocess.run(command, cwd=project.root / "build", env=project.env, capture_output=True)
    results = {}
    for test in ElementTree.parse(project.root / "build/results.xml").iter("testcase"):
        is_skip = any(each.get("message").startswith("SKIP_") for each in test.iter("skipped"))
        status = {"run": "PASS", "disabled": "SKIP"}.get(test.get("status"), "FAIL")
        results[f"c/{test.get('name')}"] = "SKIP" if is_skip else status
    return results


def test_the_properties_of_a_result_combine_as_in_ctest(project):
    endings = {"0": "exit 0", "3": "exit 3", "77": "exit 77", "crash": "kill -SEGV $$"}
    rules = {
        "plain": {},
        "pass": {"PASS_REGULAR_EXPRESSION": "never;said"},
        "unmet": {"PASS_REGULAR_EXPRESSION": "never"},
        "fail": {"PASS_REGULAR_EXPRESSION": "said", "FAIL_REGULAR_EXPRESSION": "s.id"},
        "skip": {"SKIP_REGULAR_EXPRESSION": "said", "FAIL_REGULAR_EXPRESSION": "said"},
        "code": {"SKIP_RETURN_CODE": 3},
    }
    tests = [
        add_test(
            f"{rule}-{end}-{flag}", f"echo said >&2; {endings[end]}", WILL_FAIL=flag, **rules[rule]
        )
        for rule, end, flag in itertools.product(rules, endings, "01")
    ]
    patterns = [
        *("^one", "^two", "two$", "b.$", "one.two", "one\ntwo", "(x|tw)o+", "[]a]", "[^]a]"),
        *(r"\d", r"\w", r"[\d]", r"\[a\]", "x{2}", "o{1}", "[a-c]$", "加.法", "加...法", "\r"),
    ]
    prints = r"printf 'one\r\ntwo\n1 [a] x{2} 加减法 b'"
    tests += (add_test(f"re{n}", prints, PASS_REGULAR_EXPRESSION=p) for n, p in enumerate(patterns))
    project.write("build/sub/file", "")
    changes = (
        "A=string_append:2;B=path_list_prepend:x;C=unset:;D=set:1;D=reset:;E=cmake_list_append:e"
    )
    build_dir(
        project,
        *tests,
        add_test("high-code", "exit 139", WILL_FAIL=1),
        add_test("after-nul", r"printf 'a\0b'", PASS_REGULAR_EXPRESSION="b"),
        add_test("off", "exit 1", DISABLED=1),
        add_test("hangs", "sleep 60", TIMEOUT=0.5, WILL_FAIL=1),
        add_test("lacks-file", "true", REQUIRED_FILES="none"),
        add_test("has-file", "true", REQUIRED_FILES="CTestTestfile.cmake"),
        add_test("$(odd) name", '[ "$PWD" = /usr ]', WORKING_DIRECTORY="/usr"),
        add_test(
            "environment",
            "[ \"$A $B ${C-none} $D $E $T\" = '12 x:b none d e ${HOME}' ]",
            ENVIRONMENT="A=1;B=b;C=c;D=d;T=${HOME}",
            ENVIRONMENT_MODIFICATION=changes,
        ),
        add_test("relative", '[ "${PWD##*/}" = sub ]', WORKING_DIRECTORY="sub"),
        add_test("no-limit", "true", TIMEOUT=-1),
        add_test("unsets", '[ -z "${NOTES+set}" ]', ENVIRONMENT="NOTES"),
        add_test("bad-fail", "echo error", FAIL_REGULAR_EXPRESSION="(?i)error"),
        add_test("bad-pass", "echo error", PASS_REGULAR_EXPRESSION="er+?or;(error"),
        "add_test(not-built no_such_program)\n",
    )
    run = project.run(retries=0).assert_all_agree(1)
    assert run.statuses == ctests_results(project)
    assert run["c/environment"].status == run["c/$(odd) name"].status == "PASS"
    assert {run[f"c/{name}"].status for name in ("relative", "no-limit", "unsets")} == {"PASS"}
    assert "CMake cannot compile '(?i)error'" in run.stderr
    assert run["c/plain-3-0"].rc == 3 and run["c/hangs"].reason == "timeout"
    assert "said\n" in run.read(run["c/fail-0-0"].log_file)
    assert "SKIP_RETURN_CODE" in run["c/code-3-0"].reason


@pytest.mark.needs("cmake", "make", "g++", "googletest")
def test_a_googletest_build_gives_ctests_results(project):
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.20)
        project(ops CXX)
        enable_testing()
        find_package(GTest REQUIRED)
        include(GoogleTest)
        add_executable(ops ops.cpp)
        target_link_libraries(ops GTest::gtest_main)
        gtest_discover_tests(ops DISCOVERY_TIMEOUT 60)
        """,
    )
    project.write(
        "ops.cpp",
        """#include <gtest/gtest.h>
        TEST(Add, Passes) { EXPECT_EQ(1 + 1, 2); }
        TEST(Add, Fails) { EXPECT_EQ(1 + 1, 3); }
        TEST(Add, DISABLED_Later) { FAIL(); }
        TEST(Add, Skips) { GTEST_SKIP() << "no card"; }
        TEST(Add, Aborts) { abort(); }
        struct Broken : testing::Test { static void SetUpTestSuite() { FAIL(); } };
        TEST_F(Broken, NeverStarts) {}
        struct Even : testing::TestWithParam<int> {};
        TEST_P(Even, Is) { EXPECT_EQ(GetParam() % 2, 0); }
        INSTANTIATE_TEST_SUITE_P(Sizes, Even, testing::Values(2, 3, 4));
        """,
    )
    for arguments in (["-B", "build"], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=project.root, check=True)
    assert project.command("init", "--suites").code == 0
    project.write("presmoke.toml", project.read("presmoke.toml").replace('"ctest"', '"c"'))

    run = project.run(retries=0).assert_all_agree(1)
    # CTest calls this one skipped, although its program fails.
    assert run.statuses == ctests_results(project) | {"c/Broken.NeverStarts": "FAIL"}
    assert vars(run.report.summary) == {"PASS": 3, "FAIL": 4, "SKIP": 2}


def test_fixtures_and_depends_set_the_order_and_come_with_a_selection(project):
    def noting(name, then="true", **properties):
        return add_test(name, f'echo {name} >> "$NOTES/order"; {then}', **properties)

    build_dir(
        project,
        noting("a-clean", FIXTURES_CLEANUP="db"),
        noting("b-late", FIXTURES_REQUIRED="db", DEPENDS="c-user;absent"),
        noting("c-user", "false", FIXTURES_REQUIRED="db;unknown"),
        noting("d-setup", FIXTURES_SETUP="db"),
        noting("e-off", FIXTURES_SETUP="db", DISABLED=1),
        add_test("f-broken", "false", FIXTURES_SETUP="net"),
        add_test("g-victim", "true", FIXTURES_REQUIRED="net"),
        add_test("h-clean", "true", FIXTURES_CLEANUP="net"),
    )
    run = project.run(retries=0).assert_all_agree(1)
    assert project.noted("order") == ["d-setup", "c-user", "b-late", "a-clean"]
    assert run["c/g-victim"].reason == "prerequisite failed: c/f-broken"
    assert run["c/h-clean"].status == "PASS"
    assert ids_of(project, filter="user") == ["c/a-clean", "c/c-user", "c/d-setup"]
    groups = [case.group for case in cases_of(project).values()]
    assert groups == [*["c/a-clean"] * 4, None, *["c/f-broken"] * 3]


def test_properties_become_keys_between_the_suites_and_the_overrides(project):
    project.write("build/sub/CTestTestfile.cmake", add_test("a", "true"))
    build_dir(
        project,
        add_test("a", "true", LABELS="fast;ops", TIMEOUT=7, RESOURCE_LOCK="port"),
        add_test("b", "true", TIMEOUT=7, RESOURCE_LOCK="port"),
        add_test("alone", "true", RUN_SERIAL=1),
        "subdirs(sub)\n",
        suite='timeout = 9\ntags = ["c"]\n[[override]]\nmatch = "c/b"\ntimeout = 11\ncards = 2',
    )
    a, twin, alone, b = cases_of(project).values()
    assert (twin.id, twin.commands[Stage.RUN].directory) == ("c/a#2", f"{project.root}/build/sub")
    assert [case.commands[Stage.RUN].timeout for case in (a, twin, b)] == [7, 9, 11]
    assert (a.tags, b.cards) == (("c", "fast", "ops"), 2)
    assert set(a.locks) & set(b.locks) == {"port"} and not set(a.locks) & set(twin.locks)
    assert all(set(alone.locks) & set(case.locks) for case in (a, twin, b))


@pytest.mark.parametrize(
    "properties",
    [
        {"TIMEOUT_AFTER_MATCH": "1;ready"},
        {"RESOURCE_GROUPS": "licences:1"},
        {"ENVIRONMENT": "ASCEND_RT_VISIBLE_DEVICES=0"},
    ],
    ids=str,
)
def test_a_property_that_cannot_be_honoured_is_refused_unless_its_test_is_left_out(
    project, properties
):
    build_dir(project, add_test("odd", "true", **properties), add_test("fine", "true"))
    assert re.match(f"c/odd: .* {next(iter(properties))}", refusal(project))
    assert ids_of(project, exclude="odd") == ["c/fine"]


def test_a_build_without_tests_or_with_a_broken_file_is_refused(project):
    build_dir(project)
    assert refusal(project).endswith("ctest: build has no tests")
    build_dir(project, add_test("a", "true"), "add_test(b")
    assert "json-v1` failed" in refusal(project) and "Parse error" in refusal(project)


def test_a_fixture_may_build_a_tests_program_and_blocks_only_if_it_fails(project):
    build_dir(
        project,
        add_test("make", "cp /bin/bash late", FIXTURES_SETUP="program"),
        'add_test(late ./late -c "exit 0")\n',
        "set_tests_properties(late PROPERTIES FIXTURES_REQUIRED program)\n",
        add_test("skips", "exit 3", FIXTURES_SETUP="db", SKIP_RETURN_CODE=3),
        add_test("user", "false", FIXTURES_REQUIRED="db"),
    )
    run = project.run(retries=0).assert_all_agree(1)
    assert (run["c/late"].status, run["c/user"].status) == ("PASS", "FAIL")
    assert run.statuses == ctests_results(project)


def test_resource_groups_become_cards(project):
    groups = "$CTEST_RESOURCE_GROUP_COUNT $CTEST_RESOURCE_GROUP_1 $CTEST_RESOURCE_GROUP_1_NPUS"
    says = f'echo "$ASCEND_RT_VISIBLE_DEVICES {groups}" > "$NOTES/said"'
    build_dir(project, add_test("ring", says, RESOURCE_GROUPS="2,npus:3"))
    project.run().assert_all_agree(0)
    assert project.noted("said") == ["0,1 2 npus id:1,slots:3"]


@pytest.mark.needs("cmake", "ninja")
def test_a_build_with_several_configurations_needs_one_named(project):
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.20)
        project(ops NONE)
        enable_testing()
        add_test(NAME config COMMAND test $<CONFIG> = Release)
        """,
    )
    subprocess.run(["cmake", "-Bbuild", "-GNinja Multi-Config"], cwd=project.root, check=True)
    project.write("presmoke.toml", SUITE)
    assert 'ctest_config = "Release"' in refusal(project)
    project.write("presmoke.toml", SUITE + 'ctest_config = "Release"')
    assert project.run().assert_all_agree(0).statuses == {"c/config": "PASS"}
