"""`clean` frees what presmoke made, and nothing else."""

from tests.support.project import wait_until

BUILD = 'head -c 1000000 /dev/zero > "$BUILD_DIR/big"'


def files(project):
    return {path for path in project.root.rglob("*") if path.is_file()}


def test_old_runs_and_kept_builds_go_and_the_users_files_stay(project):
    project.case("bad", build=BUILD, run="touch made; exit 1")
    project.case("good", build=BUILD)
    project.run(out=None)
    project.run(out=None, keep_artifacts=True)
    old, latest = sorted((project.root / "presmoke_reports").iterdir())
    mine = project.write(f"{old}/full_card0/notes.txt", "mine")
    own = project.root / ".presmoke"
    assert list(own.glob("outputs/*.removed"))
    before = files(project)

    dry = project.command("clean", dry_run=True)
    assert files(project) == before
    done = project.command("clean")
    assert done.code == 0 and done.stdout == dry.stdout.replace("would free", "freed")
    assert done.stdout.splitlines()[-1].startswith("freed 2.")
    gone = before - files(project)
    assert {path for path in before if old in path.parents} - gone == {mine, old / ".gitignore"}
    assert {path for path in gone if latest in path.parents} == {latest / ".build/bad__npu/big"}
    assert {path.name for path in gone if own in path.parents} == {"made"}
    assert project.command("clean").stdout == "freed 0 bytes\n"
    project.command("clean", keep_runs=0)
    assert not latest.exists() and (own / "history.db").exists()


def test_nothing_of_a_live_run_goes_and_a_hosts_builds_go_afterwards(project):
    project.case("bad", build=BUILD, run="exit 1", cards=0)
    project.case("slow", run='until [ -e "$NOTES/go" ]; do sleep 0.02; done')
    run = project.start(out=project.root / "presmoke_reports/live", hosts="local:1")
    wait_until(lambda: run.events("case_finished", case="bad"))
    (build,) = project.root.glob(".presmoke/hosts/*/*/.build/*/big")
    done = project.command("clean", keep_runs=0)
    assert "still running" in done.stdout and done.stdout.endswith("freed 0 bytes\n")
    (project.notes / "go").touch()
    run.wait().assert_all_agree(1)
    assert build.exists()
    assert project.command("clean").stdout.endswith("freed 1.0 MB\n") and not build.exists()
    run.assert_all_agree(1)


def test_old_bisections_go_and_no_link_is_followed(project):
    project.case("add")
    good = project.commit()
    project.case("add", run="false")
    project.commit()
    assert project.command("bisect", "add", good=good, cards="virtual:1").code == 0
    precious = project.write("precious/host/file", "mine")
    (project.root / ".presmoke/hosts").mkdir()
    (project.root / ".presmoke/hosts/link").symlink_to(precious.parents[1])
    project.command("clean")
    assert list(project.root.glob(".presmoke/bisect/*/*/events.jsonl"))
    project.command("clean", keep_runs=0)
    assert not list(project.root.glob(".presmoke/bisect/*")) and precious.exists()
