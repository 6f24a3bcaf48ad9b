"""`--fail-on-slower` and `max_kernel_us`, in runs of the real gate."""

import shlex
import signal

from tests.profiling import stand_in_msprof
from tests.support.project import on_card, wait_until


def takes(us, name="Add"):
    """Leaves a profile with one launch."""
    table = f"Op Name,OP Type,Task Duration(us)\\n{name},{name},{us}\\n"
    directory = '"$PRESMOKE_PROFILE_DIR"'
    return f'mkdir -p {directory}; printf "{table}" > {directory}/op_summary_1.csv'


def in_turn(first, later):
    ran = '"$NOTES/ran-$PRESMOKE_CASE"'
    return f"if [ -e {ran} ]; then {later}; else touch {ran}; {first}; fi"


def test_a_slowdown_fails_only_if_a_second_run_on_another_card_shows_it(project):
    stand_in_msprof.install(project.bin)

    def profiled(us):
        project.case("slower", run=f'echo Add={us} > "$STAND_IN_MSPROF_REPORT"', profile=True)

    profiled(200)
    for name in ("noisy", "lost", "lost_once", "renamed", "renamed_only"):
        project.case(name, run=takes(200))
    project.case("unprofiled")
    project.case("mended", run="false")
    baseline = project.run().assert_all_agree(1).directory
    profiled(400)
    project.case("noisy", run=in_turn(takes(400), takes(200)))
    project.case("lost")
    project.case("lost_once", run=in_turn("true", takes(400)))
    project.case("renamed", run=takes(900, "Sum"))
    project.case("renamed_only", run=takes(200, "Sum"))
    for name in ("unprofiled", "mended", "added"):
        project.case(name, run=takes(200))
    project.case("beyond", run=takes(21), max_kernel_us={"A*": 20, "*d": 19})
    project.case("unmatched", max_kernel_us={"Mul*": 20})

    flags = "--fail-on-slower", "--allow-known-failures"
    run = project.run(*flags, baseline=baseline).assert_all_agree(1)
    failed = {r.example: r.reason for r in run.report.results if r.status != "PASS"}
    assert failed == {
        "slower": "slower: Add 200 -> 400 us (2.00x)",
        "lost_once": "slower: Add 200 -> 400 us (2.00x)",
        "lost": "slower: the baseline has a profile, and this run has none",
        "beyond": 'slower: Add takes 21 us, and max_kernel_us allows "A*" 20; '
        'Add takes 21 us, and max_kernel_us allows "*d" 19',
        "renamed": "slower: the renamed kernels 200 -> 900 us (4.50x)",
        "unprofiled": "slower: the baseline has no profile of this case. "
        "Make a new baseline, with profiles",
        "unmatched": 'slower: "Mul*" of max_kernel_us matches no kernel: '
        "the case left no kernel timings",
    }
    first, second = run["slower"].attempts
    assert first.cards != second.cards and len(run["renamed_only"].attempts) == 1
    assert "renamed_only: gone since the baseline: Add" in run.report.warnings
    assert run.events("kernels_referenced", case="slower")[0]["reference"]["baseline"]

    _, *arguments = shlex.split(run["renamed"].reproduce)
    assert "slower: the renamed kernels" in project.command(*arguments).stdout

    refused = project.run(rerun_failed=run.directory)
    assert refused.code == 2 and "needs --baseline" in refused.stderr
    project.run(baseline=baseline, exact_filter="slower").assert_all_agree(0)


def test_fail_on_slower_is_red_if_neither_run_has_a_profile(project):
    project.case("add")
    run = project.run("--fail-on-slower", baseline=project.run().directory).assert_all_agree(1)
    assert "compares nothing" in run.report.problems[0]


def test_a_slow_card_is_named_and_fails_no_case(project):
    project.case("add", run=on_card(0, takes(400), takes(200)), max_kernel_us={"Add": 300})
    run = project.run().assert_all_agree(0)
    assert [attempt.cards for attempt in run["add"].attempts] == [[0], [1]]
    assert "card 0 is slow: its kernels took 2.00 times as long" in run.stderr


def test_a_pass_whose_limits_were_not_settled_does_not_survive_a_kill(project):
    waits = f'touch "$NOTES/again"; [ -e "$NOTES/go" ] || sleep 600; {takes(400)}'
    project.case("add", run=in_turn(takes(400), waits), max_kernel_us={"Add": 300})
    run = project.start()
    wait_until((project.notes / "again").exists)
    run.process.send_signal(signal.SIGKILL)
    run.wait()
    wait_until(lambda: not project.survivors())
    (project.notes / "go").touch()
    assert project.run(resume=run.directory).assert_all_agree(1)["add"].reason.startswith("slower")
