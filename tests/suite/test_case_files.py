import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from presmoke.model.case import Stage
from presmoke.settings.toml import read_toml
from presmoke.suite import discover, globs
from presmoke.suite.cases import file_stems
from presmoke.suite.keys import KEYS
from tests.settings.helpers import cases_of, ids_of, refusal, seeded, selection

FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1"


def test_the_stored_sample_has_every_key_and_still_runs(project):
    shutil.copytree(FORMAT_1, project.root, dirs_exist_ok=True)
    added_since = KEYS.keys() - read_toml(FORMAT_1 / "cases/ops/add/case.toml").keys()
    assert added_since == {
        "checked_stages",
        "max_kernel_us",
        "provokes_error",
        "exclusive",
        "flaky",
        "xfail",
    }
    small, large = (cases_of(project)[f"ops/add[SIZE={size}]"] for size in (1024, 4096))
    timeouts = {stage.value: command.timeout for stage, command in small.commands.items()}
    assert timeouts == {"build": 40, "run": 30, "verify": 50}
    assert large.commands[Stage.RUN].timeout == 600
    assert (small.cards, small.card_stages) == (2, (Stage.BUILD, Stage.RUN))
    assert (small.needs, small.after) == (("ops/package",), ("ops/consumer",))

    run = project.run().assert_all_agree(0)
    assert vars(run.report.summary) == {"PASS": 3, "FAIL": 0, "SKIP": 1}
    assert "test pass 4096" in run.read(run[large.id].log_file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_like_clean_ones(project, encoding):
    text = 'run = """\necho 通\necho b\n"""\n'
    project.write("cases/add/case.toml", text)
    clean = cases_of(project)
    project.write("cases/add/case.toml", text.replace("\n", "\r\n").encode(encoding))
    assert cases_of(project) == clean


def test_both_formats_run_in_their_own_directories_with_their_variables(project):
    def note(stage):
        where = "${PWD#$PRESMOKE_PROJECT_ROOT/}"
        return f'echo "$PRESMOKE_CASE {stage} {where}" >> "$NOTES/$PRESMOKE_CASE"'

    stages = {stage: note(stage) for stage in ("clean", "build", "run", "verify")}
    project.runner("script", **stages)
    project.write("examples/script/add.c", "")
    project.runner("mixed", **stages)
    project.write("cases/mixed/case.toml", f"verify = '{note('own')}'")
    variables = {"A": "${PRESMOKE_MODE}-${N} $HOME ${UNSET}."}
    project.case("toml", run='echo "$N $A" >> "$NOTES/toml"', env=variables, matrix={"N": [1]})
    project.case("strict", run='false | true\ntouch "$NOTES/strict"')
    run = project.run(retries=0).assert_all_agree(1)

    order = ("clean", "build", "run", "verify", "clean")
    assert project.noted("script") == [f"script {stage} examples/script" for stage in order]
    assert project.noted("mixed")[2:4] == ["mixed run cases/mixed", "mixed own cases/mixed"]
    assert project.noted("toml") == ["1 npu-1 $HOME ."]
    assert run["strict"].status == "FAIL" and not (project.notes / "strict").exists()


def test_a_case_file_with_its_own_run_takes_run_sh_for_an_ordinary_script(project):
    project.runner("add")
    project.case("add", run="bash run.sh")
    assert list(cases_of(project)["add"].commands) == [Stage.RUN]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"timout": 1}, 'unknown key "timout" (did you mean "timeout"?)'),
        ({"format": 2}, "reads only format = 1"),
        ({"run": " "}, "run: expected a string"),
        ({"run": ["a", "b"]}, "run: expected a string"),
        ({"timeout": -1}, "timeout: expected a number"),
        ({"cards": 1.5}, "cards: expected a whole number"),
        ({"modes": ["gpu"]}, "modes: expected one of"),
        ({"card_stages": ["clean"]}, "card_stages: expected one of"),
        ({"skip": True}, "give the reason"),
        ({"expect": ["("]}, "is not a regular expression"),
        ({"max_kernel_us": 20}, "max_kernel_us: expected a table"),
        ({"max_kernel_us": {"add": True}}, 'microseconds above 0 for "add"'),
        ({"profile": "no"}, "true or false"),
        ({"env": {"A B": 1}}, "not the name of a variable"),
        ({"env": {"ASCEND_RT_VISIBLE_DEVICES": 0}}, "leased cards"),
        ({"matrix": {"N": []}}, "a list of values for N"),
        ({"matrix": {"N": [1, "1"]}}, "N has a value twice"),
        ({"needs": ["ad"]}, 'needs: no case matches "ad" (did you mean "add"?)'),
        ({"after": ["none/*"]}, 'after: no case matches "none/*"'),
    ],
)
def test_a_bad_case_file_is_named_with_the_key_and_the_cause(project, keys, message):
    project.case("add", **keys)
    assert refusal(project).startswith("cases/add/case.toml: ") and message in refusal(project)


def test_a_case_that_cannot_run_is_refused_with_the_cause(project):
    assert "no cases in" in refusal(project)
    project.write("cases/add/case.toml", "timeout = 1")
    assert 'needs the key "run", or a run.sh' in refusal(project)
    project.write("cases/add/run.sh", "#!/bin/bash\r\ntrue\r\n")
    assert "cases/add/run.sh: has Windows line ends" in refusal(project)
    project.runner("add", under="scripts/presmoke/cases")
    assert 'two cases have the id "add"' in refusal(project)


def test_a_pipe_in_place_of_a_case_file_is_not_waited_for(project):
    (project.root / "cases/add").mkdir(parents=True)
    for name in ("run.sh", "case.toml"):
        os.mkfifo(project.root / "cases/add" / name)
        assert f"{name}: not a regular file" in refusal(project)


def test_discovery_follows_links_to_cases_but_not_links_in_them(project):
    for case_id in ("a", "a/nested", "b", ".hidden/c", "../elsewhere/d"):
        project.case(case_id)
    links = {"more": "../elsewhere", "a/data": "../b", "up": "..", "loop": "loop", "gone": "none"}
    for name, target in links.items():
        (project.root / "cases" / name).symlink_to(target)
    assert ids_of(project) == ["a", "a/nested", "b", "more/d"]


def test_overrides_apply_in_the_order_of_the_file(project):
    project.case("ops/add", tags=["own"], env={"A": 1, "B": 1}, timeout=5, skip="broken")
    project.runner("ops/deep/mul")
    project.runner("other")
    project.write(
        "presmoke.toml",
        """
        [[override]]
        match = "ops/*"
        tags = "first, also"
        timeout = 6
        [[override]]
        match = ["**/add"]
        tags = ["second"]
        env = { B = 2 }
        skip = false
        """,
    )
    add, mul, other = cases_of(project, timeout=9).values()
    assert (add.tags, add.env, add.skip_reason) == (
        ("own", "first", "also", "second"),
        {"A": "1", "B": "2"},
        None,
    )
    assert (mul.tags, other.tags) == (("first", "also"), ())
    assert [case.commands[Stage.RUN].timeout for case in (add, mul, other)] == [6, 6, 9]


def test_lists_of_checks_and_of_order_add_up_until_an_empty_one_clears_them(project):
    keys = ("forbid", "expect", "inputs", "needs", "after", "locks")
    project.case("a")
    project.case("b")
    for case_id in ("kept", "cleared"):
        project.case(case_id, requires="a", **dict.fromkeys(keys, "a"))
    tables = [("cleared", "[]"), ("{kept,cleared}", '["b"]')]
    project.write(
        "presmoke.toml",
        "".join(
            f'[[override]]\nmatch = "{match}"\nrequires = "b"\n'
            + "".join(f"{key} = {value}\n" for key in keys)
            for match, value in tables
        ),
    )
    cases = cases_of(project)
    assert {getattr(cases["kept"], key) for key in keys} == {("a", "b")}
    assert {getattr(cases["cleared"], key) for key in keys} == {cases["kept"].requires} == {("b",)}


@pytest.mark.parametrize("match", ['"ops/mull"', '["ops/add", "ops/mull"]', '"ops/{add,mull}"'])
def test_each_name_of_an_override_must_match_a_case(project, match):
    project.case("ops/add")
    project.case("ops/mul")
    project.write("presmoke.toml", f'[[override]]\nmatch = {match}\nforbid = ["wrong"]')
    said = 'presmoke.toml: override 1: match: no case matches "ops/mull". Closest: ops/mul'
    assert refusal(project, filter="add", allow_empty=True) == said


def test_cards_may_follow_a_matrix_value(project):
    project.case("ring", cards="${RANKS}", matrix={"RANKS": [1, 2]})
    assert [case.cards for case in cases_of(project).values()] == [1, 2]
    project.case("ring", cards="${RANKS}", matrix={"RANKS": ["many"]})
    assert "ring/case.toml: cards: RANKS is 'many'" in refusal(project)
    project.case("ring", cards="${RANKS}")
    assert "has no variable RANKS" in refusal(project)


def test_a_matrix_makes_a_case_per_combination_that_others_can_need(project):
    project.case("add", matrix={"N": [1, 2], "T": ["a/b", True]})
    project.case("all", needs=["add"])
    project.case("some", needs=["add[N=2,*]"])
    cases = cases_of(project)
    points = tuple(f"add[N={n},T={t}]" for n in (1, 2) for t in ("a/b", "true"))
    assert (cases["all"].needs, cases["some"].needs) == (points, points[2:])
    assert {cases[point].sample for point in points} == {"add"}
    assert cases[points[0]].matrix == {"N": "1", "T": "a/b"}


def test_only_a_run_stage_in_npu_mode_takes_a_card_by_default(project):
    project.case("add", build="true", cards=2)
    project.case("no_build")
    assert [case.cards for case in selection(project, modes="npu,sim").cases] == [2, 1, 0, 0]
    assert cases_of(project, modes="sim")["add"].commands[Stage.RUN].timeout == 300
    add, no_build = cases_of(project, stages="build").values()
    assert (add.cards, list(add.commands)) == (0, [Stage.BUILD])
    assert no_build.skip_reason == "nothing to build"


def test_a_cycle_is_printed(project):
    project.case("a", needs=["b"])
    project.case("b", after=["c"])
    project.case("c", needs=["a"])
    assert refusal(project).endswith("in a cycle: a -> b -> c -> a")
    project.case("c", needs=["c"])
    assert refusal(project).endswith("c -> c")


def test_a_glob_or_an_override_never_makes_a_case_wait_for_itself(project):
    project.case("ops/setup", matrix={"N": [1, 2]})
    project.case("ops/last", after=["ops/*"])
    project.write("presmoke.toml", '[[override]]\nmatch = "ops/*"\nneeds = ["ops/setup"]')
    last, *setups = cases_of(project).values()
    assert last.needs == last.after == tuple(case.id for case in setups)
    assert not any(case.needs for case in setups)


def test_past_a_limit_the_refusal_names_it(project):
    project.write("cases/add/case.toml", "run = 'true'\n#" + "x" * 2**20)
    assert refusal(project) == "cases/add/case.toml: larger than the limit of 1 MiB"
    project.case("add", matrix={f"N{n}": list(range(10)) for n in range(20)})
    assert f"it makes {10**20} cases, and the limit is 1024" in refusal(project)
    project.cases(98, matrix={"A": list(range(32)), "B": list(range(32))})
    project.case("add")
    assert refusal(project) == f"cases: more cases than the limit of {discover.MAX_CASES}"


@seeded
@given(
    st.sets(
        st.lists(st.sampled_from(["a", "/", "__", "\n", "_", "通" * 60]), min_size=1).map("".join)
    )
)
def test_any_ids_get_file_names_that_differ_and_fit(ids):
    stems = set(file_stems(list(ids)).values())
    assert len(stems) == len(ids)
    assert all(
        len(stem.encode()) <= 150 and stem.isprintable() and "/" not in stem for stem in stems
    )


@seeded
@given(st.text("ab/[].|\\(", min_size=1), st.data())
def test_in_a_glob_only_the_wildcards_are_special(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start, len(text)))
    assert globs.matcher(text)(text) and not globs.matcher(text, "x")(text + "a")
    assert globs.matcher(f"{text[:start]}*{text[end:]}")(text)
    assert globs.matcher(f"{text[:start]}?{text[start + 1 :]}")(text)
    anywhere = globs.matcher(f"**/{text}")
    assert anywhere(text) and anywhere(f"x/y/{text}") and not anywhere(f"x{text}")
