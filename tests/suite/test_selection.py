import json

import pytest

from tests.settings.helpers import cases_of, ids_of, refusal, selection


@pytest.fixture
def suite(make_project):
    project = make_project("proj_matmul")
    project.case("add", tags=["fast"])
    project.case("cube/matmul", tags=["cube", "slow"])
    project.case("cube/mmad", tags=["cube"], needs=["vector/add"])
    project.case("vector/add", tags=["fast"])
    project.case("vector/cast", matrix={"N": [1, 2]})
    project.case("vector/quick_mmad")
    return project


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--filter add", "add vector/add"),
        ("--filter matmul --exact-filter add", "add cube/matmul"),
        ("--exact-filter mmad", "cube/mmad vector/add"),
        ("--exact-filter mmad --no-deps", "cube/mmad"),
        ("--exact-filter cast", "vector/cast[N=1] vector/cast[N=2]"),
        ("--exact-filter vector/cast[N=2]", "vector/cast[N=2]"),
        ("--exclude matmul --exclude vector --no-deps", "add cube/mmad"),
        ("--tag slow,fast", "add cube/matmul vector/add"),
        ("--tag fast --tag slow --filter cube", "cube/matmul"),
        ("--exclude-tag cube,fast --filter m", "vector/quick_mmad"),
        ("--filter nosuch --allow-empty", ""),
    ],
)
def test_filters_add_up_and_tags_and_excludes_narrow(suite, flags, expected):
    assert ids_of(suite, *flags.split()) == expected.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--filter mmda", "no case matches --filter mmda. Closest: cube/mmad"),
        ("--exact-filter mul", "no case matches --exact-filter mul. Closest: cube/matmul"),
        ("--filter proj_matmul", "no case matches"),
        ("--tag fsat", "no case has the tag fsat. Closest: fast"),
        ("--exclude a", "nothing is selected: no case is left after --exclude a"),
    ],
)
def test_an_empty_selection_is_refused_with_the_closest_match(suite, flags, message):
    assert refusal(suite, *flags.split()).startswith(message)


def test_a_name_that_matches_nothing_is_an_error_also_beside_one_that_does(suite):
    run = suite.run(exact_filter=["add", "mmda"], allow_empty=True)
    assert run.code == 2 and "no case matches --exact-filter mmda. Closest: cube/mmad" in run.stderr
    assert refusal(suite, tag="fast,slwo") == "no case has the tag slwo. Closest: slow"
    suite.commit()
    assert "the tag slwo" in refusal(suite, tag="slwo", changed_since="HEAD", allow_empty=True)


def test_an_exclusion_that_matches_nothing_is_a_warning(suite):
    selected = selection(suite, exclude="gone", exclude_tag="slwo")
    assert len(selected.cases) == 7 and len(selected.warnings) == 2


def test_a_tag_runs_its_cases_and_what_they_need(suite):
    run = suite.run(tag="cube", exclude="matmul").assert_all_agree(0)
    assert run.statuses == {"cube/mmad": "PASS", "vector/add": "PASS"}


def test_nothing_selected_is_exit_code_2_unless_it_is_allowed(suite):
    assert suite.run(filter="nosuch").code == 2
    run = suite.run(filter="nosuch", allow_empty=True).assert_all_agree(0)
    assert "NOTHING RAN" in run.stdout


def test_a_mistyped_arch_does_not_pass_on_the_cases_that_name_none(project):
    project.case("any")
    project.case("new", archs=["DAV-3510"])
    project.case("old", archs=["dav-2201"], modes=["cpu"])
    project.case("user", needs=["new"])
    assert refusal(project, arch="dav-2210").endswith("arch dav-2210. Closest: dav-2201")
    assert ids_of(project, arch="dav-3510") == ["any", "new", "user"]
    assert ids_of(project, arch="dav-2002") == ["any", "user"]
    assert "prerequisite not for dav-2201 in npu" in cases_of(project)["user"].skip_reason
    assert [each.example for each in selection(project).suggestions] == ["new", "old"]
    assert "none of the cases supports dav-2201 in npu mode" in refusal(project, filter="old")


def test_list_says_what_would_run_and_why_and_runs_nothing(project):
    project.case("a", run="touch ran")
    project.case("b", needs=["a"])
    project.case("c", skip="later")
    project.case("d", requires=["no-such-program"])
    rows = json.loads(project.command("list", "--json", modes="npu,cpu").stdout)
    assert {(row["example"], row["skip_reason"]) for row in rows} == {
        ("a", None),
        ("b", None),
        ("c", "later"),
        ("d", "requires no-such-program, not found on PATH"),
    }
    assert sorted(row["mode"] for row in rows) == ["cpu"] * 4 + ["npu"] * 4
    text = project.command("list", filter=["b", "c"]).stdout
    assert text.splitlines() == ["a  # needed by b", "b", "c  # skip: later"]
    assert [path.name for path in project.root.iterdir()] == ["cases"]
    assert not (project.root / "cases/a/ran").exists()


def test_a_dry_run_writes_reports_and_touches_neither_cards_nor_locks(project):
    project.program("npu-smi", 'touch "$NOTES/asked"')
    project.runner("add", under="scripts/presmoke/cases", clean='touch "$NOTES/ran"')
    project.case("off", skip="later")
    project.case("other", archs=["dav-3510"])
    (kept := project.opp / "vendors/custom").mkdir(parents=True)
    run = project.run(dry_run=True, cards="auto", arch="dav-2201").assert_all_agree(0)
    assert {r.example: r.reason for r in run.report.results} == {"add": "dry-run", "off": "later"}

    run = project.run(suggestions_only=True).assert_all_agree(0)
    assert not run.report.results and "other" in run.read("full_card0/results/suggestions.md")
    assert kept.exists() and not list(project.notes.iterdir())
    assert not (project.root / ".presmoke_locks").exists()
    assert not (project.host / "card-locks").exists()


def test_a_list_of_cases_selects_each_in_its_own_mode(suite):
    rows = [("add", "cpu"), ("vector/cast[N=2]", "npu"), ("gone", "npu")]
    text = json.dumps([{"example": case_id, "mode": mode} for case_id, mode in rows])
    wanted = suite.write("wanted.json", text)
    assert refusal(suite, cases_from=wanted).startswith("wanted.json: no case matches gone. ")
    run = suite.run(cases_from=wanted, exclude="gone").assert_all_agree(0)
    assert {(r.example, r.mode) for r in run.report.results} == set(rows[:2])
    assert "wanted.json: " in refusal(suite, cases_from=suite.write("wanted.json", '["add"]'))


def test_a_list_of_cases_may_be_what_list_printed(suite):
    options = {"filter": ["cube/mmad", "N=2"], "modes": "npu,cpu"}
    text = "# mine\n" + suite.command("list", **options).stdout
    listed = suite.write("wanted", "\ufeff" + text.replace("\n", " \r\n\r\n"))
    assert selection(suite, cases_from=listed).everything == selection(suite, **options).everything


def test_rerun_failed_takes_failures_and_their_dependents_in_the_same_arch_and_mode(project):
    assert "has no last run" in refusal(project, "--rerun-failed")
    project.case("good")
    project.case("off", skip="later")
    project.case("bad", run='[ -e "$NOTES/fixed" ] || [ "$PRESMOKE_MODE" = cpu ]', needs=["base"])
    project.case("base")
    project.case("user", needs=["bad"])
    first = project.run(arch="dav-3510", modes="npu,cpu").assert_all_agree(1)
    project.run(dry_run=True)
    assert cases_of(project, "--rerun-failed")["bad"].why == f"nonzero rc in {first.directory.name}"

    (project.notes / "fixed").touch()
    second = project.run("--rerun-failed", out=first.directory.with_name("second"))
    results = second.assert_all_agree(0).report.results
    assert {(r.example, r.arch, r.mode, r.status) for r in results} == {
        (case_id, "dav-3510", "npu", "PASS") for case_id in ("bad", "base", "user")
    }
    project.run("--rerun-failed", resume=second.directory).assert_all_agree(0)
    assert f"no case failed in {second.directory}" in refusal(project, "--rerun-failed")
    assert ids_of(project, "--no-deps", rerun_failed=first.directory) == ["bad", "user"]
    assert "not a run directory" in refusal(project, rerun_failed=project.root)


def test_rerun_failed_takes_what_an_early_end_left_out(project):
    ids = project.cases(6, run="false")
    run = project.run(max_failures=1, retries=0, cards="virtual:1", jobs=1).assert_all_agree(1)
    assert "SKIP" in run.statuses.values() and ids_of(project, "--rerun-failed") == ids
