"""`presmoke bisect` on real repositories."""

import json
import signal

from tests.support.project import Run, on_card, to_flags, wait_until

CHECK = "grep -qx good state"


def history(project, *states, run=CHECK):
    """One commit for each state. None leaves the case out."""
    commits = []
    for state in states:
        manifest = project.case("add", run=run)
        project.write("cases/add/state", f"{state}\n")
        project.case("other")
        if state is None:
            manifest.unlink()
        commits.append(project.commit())
    return commits


def bisect(project, good, **options):
    done = project.command("bisect", "add", "--json", good=good, **options)
    return done, json.loads(done.stdout or "null")


def assert_no_worktree_is_left(project):
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_it_finds_the_commit_despite_a_gap_and_a_bad_card_and_touches_nothing(project):
    run = on_card(0, "exit 1", otherwise=CHECK)
    commits = history(project, "good", None, "good", "bad", run=run)
    project.write("cases/add/state", "good\n")
    project.write("staged", "")
    project.git("add", "staged")
    before = project.git("status", "--porcelain")

    done, answer = bisect(project, commits[0], cards="virtual:3")
    assert (done.code, answer["first_bad"], answer["candidates"]) == (0, commits[3], [commits[3]])
    assert "round 1" in done.stderr and "card 0 is left out" in done.stderr
    assert project.git("status", "--porcelain") == before
    assert project.git("rev-parse", "HEAD") == commits[-1]
    assert_no_worktree_is_left(project)


def test_it_follows_first_parents_and_prepares_one_commit_at_a_time(project):
    (good,) = history(project, "good", run='grep -qx good "$NOTES/installed"')
    project.git("checkout", "-qb", "side")
    project.write("cases/add/state", "bad\n")
    project.commit()
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--no-ff", "side", "-m", "Merge")
    merge = project.git("rev-parse", "HEAD")
    project.write("cases/add/state", "the user's\n")

    prepare = 'cp cases/add/state "$NOTES/installed"; ! grep -q user cases/add/state'
    done = project.command("bisect", "add", good=good, cards="virtual:2", prepare=prepare)
    assert (done.code, done.stdout.splitlines()[-1]) == (2, f"first bad commit: {merge} Merge")
    assert project.noted("installed") == ["the user's"]
    assert "another commit may still be installed" in done.stderr


def test_a_good_end_on_a_merged_branch_leads_to_a_commit_whose_parent_passes(project):
    history(project, "good")
    project.git("checkout", "-qb", "side")
    project.write("side", "")
    good = project.commit()
    project.git("checkout", "-q", "main")
    history(project, "bad", "bad")
    project.git("merge", "-q", "--no-ff", "side", "-m", "Merge")
    assert bisect(project, good, cards="virtual:1")[1]["first_bad"] == project.git("rev-parse", "@")


def test_a_flaky_case_gets_no_answer(project):
    every_third_run_fails = '(( $(echo >> "$NOTES/runs"; wc -l < "$NOTES/runs") % 3 ))'
    commits = history(project, "good", "bad", run=f"{CHECK} && {every_third_run_fails}")
    done, answer = bisect(project, commits[0], cards="virtual:1")
    assert (done.code, answer["first_bad"], answer["candidates"]) == (1, None, [])
    assert "flaky" in answer["problem"]


def test_ctrl_c_leaves_nothing_and_a_kill_is_cleaned_up_by_the_next_search(project, tmp_path):
    commits = history(project, "good", "bad", run='echo >> "$NOTES/started"; sleep 600')
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    flags = to_flags({"good": commits[0], "cards": "virtual:1"})
    for started, number in enumerate((signal.SIGKILL, signal.SIGINT), 1):
        search = Run(project, ["bisect", "add", *flags], {"TMPDIR": scratch}, None, None)
        wait_until(lambda started=started: len(project.noted("started")) == started)
        search.process.send_signal(number)
        search.wait()
        wait_until(lambda: not list(scratch.iterdir()) and not project.survivors(), timeout=30)
    assert search.code == 130
    assert_no_worktree_is_left(project)


def test_what_cannot_be_searched_is_refused(project):
    first, second = history(project, "good", "bad")
    assert "not an ancestor" in bisect(project, second, bad=first)[0].stderr
    assert "--good nowhere: git knows no such revision" in bisect(project, "nowhere")[0].stderr
    project.runner("sample", under="scripts/presmoke/cases", run="true")
    done, _ = bisect(project, first)
    assert done.code == 2 and "needs --prepare" in done.stderr
