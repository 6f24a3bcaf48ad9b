"""`[[suite]]` with `files` and `list`."""

import json
import os
import signal

import pytest

from presmoke.suite.sources import table
from tests.settings.helpers import cases_of, ids_of, refusal, selection
from tests.support.project import to_toml, wait_until

NOTE = 'printf "%s\\n" "$PRESMOKE_ITEM" >> "$NOTES/items"'


def suites(project, *tables, more=""):
    lines = []
    for keys in tables:
        lines += ["[[suite]]", *(f"{key} = {to_toml(value)}" for key, value in keys.items())]
    project.write("presmoke.toml", "\n".join([*lines, more]))


def test_files_become_ordinary_cases(project):
    for name in ("test_a.py", "multi/test_b.py", "multi/helper.py", "old/test_c.py"):
        project.write(f"tests/{name}", "")
    project.write("tests/.venv/test_d.py", "")
    (project.root / "tests/multi/up").symlink_to("..")
    project.case("own")
    run = 'echo "$PRESMOKE_ITEM $PWD $N $ASCEND_RT_VISIBLE_DEVICES" | tee "$BUILD_DIR/out"'
    files = ["tests/**/test_*.py", "!tests/old/*"]
    override = '[[override]]\nmatch = "ops/*/multi/*"\ncards = 2\nmatrix = { N = [7] }'
    suites(project, {"name": "ops", "files": files, "run": run, "tags": ["py"]}, more=override)

    done = project.run().assert_all_agree(0)
    multi = "ops/tests/multi/test_b.py[N=7]"
    assert done.statuses == {multi: "PASS", "ops/tests/test_a.py": "PASS", "own": "PASS"}
    assert f"tests/multi/test_b.py {project.root} 7 0,1\n" in done.read(done[multi].log_file)
    assert ids_of(project, tag="py", exclude="multi") == ["ops/tests/test_a.py"]


@pytest.mark.parametrize(
    ("files", "items"),
    [
        ("*.py", ["a.py"]),
        ("./d/*", ["d/b.py", "d/e"]),
        ("d/**", ["d/b.py", "d/e/c.py"]),
        ("{a,d/{b,e/c}}.py", ["a.py", "d/b.py", "d/e/c.py"]),
        (["**/{a*,none*,c*}.py", "!{x,d}/**"], ["a.py"]),
        (".ci/*.py", [".ci/x.py"]),
        (["**/*.py", "!d/**", "d/e/c.py"], ["a.py", "d/e/c.py"]),
    ],
)
def test_files_are_matched_as_in_a_shell(project, files, items):
    for name in ("a.py", "d/b.py", "d/e/c.py", ".ci/x.py"):
        project.write(name, "")
    suites(project, {"name": "s", "files": files, "run": "true"})
    assert [case.item for case in selection(project).cases] == items


def test_an_item_stays_text(project):
    items = ["a b", "'\"", "$(touch $NOTES/ran)", "`id`;*", "../../x", "f.py::T::t[a/b]", "-加法"]
    project.write("items", "\ufeff" + "".join(f" {item} \r\n\r\n" for item in [*items, items[0]]))
    suites(project, {"name": "s", "list": "echo noise >&2; cat items", "run": NOTE})
    run = project.run().assert_all_agree(0)
    assert run.statuses.keys() == {f"s/{item}" for item in items}
    assert sorted(project.noted("items")) == sorted(items) and os.listdir(project.notes) == [
        "items"
    ]
    assert not [path for path in run.directory.rglob("*") if set(path.name) & set('":*`$ ')]


def test_a_listing_gets_the_environment_of_the_stages(project):
    (project.host / "cann").mkdir()
    (project.host / "cann/set_env.sh").write_text("export FROM_CANN=cann")
    keys = {"list": 'echo "$PRESMOKE_ARCH-$OWN"', "env": {"OWN": "${FROM_CANN}"}}
    suites(project, {"name": "s", "run": "true", **keys})
    assert project.listed() == ["s/dav-2201-cann"]


def test_a_listing_that_hangs_stops_the_run_and_leaves_no_process(project):
    project.case("fine")
    hangs = "echo a; setsid sleep 600 & sleep 600"
    suites(project, {"name": "s", "list": hangs, "list_timeout": 0.3, "run": "true"})
    run = project.run(allow_empty=True)
    assert run.code == 2 and "took over 0.3 s" in run.stderr and not project.survivors()


def test_ctrl_c_ends_a_listing_and_its_processes(project):
    suites(project, {"name": "s", "list": 'echo > "$NOTES/began"; sleep 600', "run": "true"})
    run = project.start()
    wait_until(lambda: project.noted("began"))
    run.process.send_signal(signal.SIGINT)
    assert run.wait().code == 130 and not project.survivors()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"files": "none/*"}, "files: nothing in "),
        ({"files": "/etc/*"}, "is not a glob from the project root"),
        ({"files": "."}, "files: "),
        ({"list": "echo"}, "`echo` printed no item"),
        ({"list": "echo a; echo broken >&2; exit 3"}, "failed: exit code 3. It said: broken"),
        ({"list": "false | echo a"}, "failed: exit code 1"),
        ({"list": r"printf 'a\xff'"}, "is not UTF-8 text"),
        ({"list": "printf %5000d 1 | tr ' ' 0"}, "longer than the limit of 4096"),
        ({"list": "true", "ctest_config": "Debug"}, 'only a suite with "ctest"'),
        ({"list": "yes"}, "printed more than the limit of 1 MiB"),
        ({}, 'needs exactly one of the keys "files", "list" and "ctest"'),
        ({"files": "*", "list": "ls"}, "needs exactly one of"),
        ({"file": "*"}, 'unknown key "file" (did you mean "files"?)'),
        ({"files": "*", "name": "a b"}, "name: expected letters"),
        ({"files": "*", "name": None}, 'needs the key "name"'),
        ({"files": "*", "run": None}, 'needs the key "run"'),
        ({"files": "*", "timeout": 0}, "timeout: expected a number"),
        ({"ctest": "build"}, "CTest gives each test its command"),
        ({"ctest": "build", "run": None}, "build has no CTestTestfile.cmake"),
    ],
)
def test_a_bad_suite_is_named_with_the_cause(project, monkeypatch, keys, message):
    monkeypatch.setattr(table, "MAX_LISTING_BYTES", 2**20)
    project.case("fine")
    keys = {"name": "s", "run": "true", **keys}
    suites(project, {key: value for key, value in keys.items() if value is not None})
    said = refusal(project, allow_empty=True)
    assert said.startswith("presmoke.toml: suite 1: ") and message in said


def test_mistakes_beside_a_suite_are_named(project):
    project.write("a.py", "")
    suite = {"name": "s", "files": ["*.py", "gone/*"], "run": "true"}
    suites(project, suite)
    assert 'suite 1: files: nothing matches "gone/*"' in refusal(project, allow_empty=True)
    suites(project, suite | {"files": "{a,aa}.py"})
    assert refusal(project).endswith('nothing matches "aa.py". Closest: a.py')
    suites(project, suite, suite)
    assert refusal(project).startswith('two cases have the id "s/a.py": presmoke.toml: suite 1 and')
    project.write("presmoke.toml", "[suite]\nname = 's'")
    assert "write each suite as [[suite]]" in refusal(project)


def test_a_change_selects_its_item_and_the_items_that_may_use_it(project):
    for name in ("test_a.py", "test_b.py", "conftest.py", "src/k.c", "README.md"):
        project.write(name, "")
    suites(
        project,
        {"name": "file", "files": "test_*.py", "run": "true"},
        {"name": "node", "list": "echo test_a.py::one", "run": "true"},
        {"name": "blind", "list": "echo x", "run": "true"},
        {"name": "told", "list": "echo y", "run": "true", "inputs": ["src"]},
    )
    project.commit()

    def after_changing(name):
        project.git("checkout", "-q", ".")
        project.write(name, "changed")
        return ids_of(project, changed_since="HEAD", ignore_changes="*.md", allow_empty=True)

    assert after_changing("test_a.py") == ["blind/x", "file/test_a.py", "node/test_a.py::one"]
    assert after_changing("src/k.c") == ids_of(project)
    assert after_changing("README.md") == []
    assert len(after_changing("conftest.py")) == 5


def test_tests_of_one_file_are_one_sample(project):
    project.write("t.py", "")
    suites(project, {"name": "s", "list": "printf 't.py::a\\nt.py::b\\nc'", "run": "true"})
    assert [case.sample for case in cases_of(project).values()] == ["s/c", "s/t.py", "s/t.py"]


def test_ten_thousand_items_are_listed(project):
    suites(project, {"name": "s", "list": "seq 10000", "run": "true"})
    rows = json.loads(project.command("list", "--json").stdout)
    assert {row["example"] for row in rows} == {f"s/{n + 1}" for n in range(10_000)}


def test_profile_leaves_alone_an_item_that_starts_a_profiler(project):
    project.write("own.py", "import torch_npu.profiler")
    project.write("plain.py", "import torch_npu")
    suites(project, {"name": "s", "files": "*.py", "run": 'python3 "$PRESMOKE_ITEM"'})
    assert [case.profile for case in cases_of(project, profile=True).values()] == [False, True]


def test_a_test_file_that_imports_another_is_selected_with_it(project):
    project.write("tests/test_a.py", "")
    project.write("tests/test_b.py", "from tests.test_a import helper")
    project.write("tests/test_c.py", "import numpy")
    suites(project, {"name": "s", "files": "tests/*.py", "run": "true"})
    listed = project.write("changes", "tests/test_a.py")
    assert ids_of(project, changed_files=listed) == ["s/tests/test_a.py", "s/tests/test_b.py"]


def listing(project, *lines, **keys):
    project.write("items", "\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines))
    suites(project, {"name": "s", "list": "cat items", "run": "true", **keys})


def test_a_line_of_json_gives_its_item_keys_and_a_duration_for_the_shards(project):
    long = {"item": "long", "cards": 2, "tags": ["big"], "skip": None, "duration_s": 60}
    listing(project, long, *({"item": f"t{n}", "duration_s": n} for n in range(5)), tags=["all"])
    (case,) = cases_of(project, shard="1/2").values()
    assert (case.item, case.cards, case.tags, case.estimate_s) == ("long", 2, ("all", "big"), 60)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"item": "b"', "truncated"),
        ('[{"item": "b"}]', "not a JSON array"),
        ({"cards": 1}, 'needs the key "item"'),
        ({"item": "b", "timout": 1}, 'did you mean "timeout"'),
        ({"item": "b", "duration_s": -1}, "duration_s: expected"),
        ({"item": "a", "cards": 2}, "listed before, with other keys"),
    ],
)
def test_a_bad_line_of_json_is_named_with_its_suite(project, line, message):
    listing(project, "a", "", line)
    said = refusal(project)
    assert (
        said.startswith("presmoke.toml: suite 1 (s): line 3 of its listing: ") and message in said
    )
