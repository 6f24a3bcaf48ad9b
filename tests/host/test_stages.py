"""What a stage finds, and in which order stages run."""

import subprocess
import sys

import pytest

DUMP = 'env > "$NOTES/{}"'
LOG = 'echo "$PRESMOKE_CASE {}" >> "$NOTES/order"'


def variables(project, name):
    return dict(line.split("=", 1) for line in project.noted(name) if "=" in line)


def logging_runner(project, case_id, **extra):
    stages = ("clean", "build", "run", "verify")
    project.runner(case_id, **{s: f"{LOG.format(s)}; {extra.get(s, 'true')}" for s in stages})


def test_a_stage_gets_the_variables_of_the_shell_script(project):
    project.case("a", build=DUMP.format("build"), run=DUMP.format("run"), env={"OWN": "$1 ${HOME}"})
    (project.host / "cann").mkdir()
    (project.host / "cann" / "set_env.sh").write_text("echo chatter; export FROM_CANN=yes\n")
    (project.host / "home" / ".bash_profile").write_text("export FROM_LOGIN=yes\n")
    run = project.run(cards="3", make_jobs=7, werror=True, env={"FROM_CALLER": "yes"})
    wanted = {
        **dict.fromkeys(["FROM_CANN", "FROM_LOGIN", "FROM_CALLER"], "yes"),
        **dict.fromkeys(["ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES"], "3"),
        **dict.fromkeys(["ASCEND_DEVICE_ID", "NPU_DEVICE_ID"], "0"),
        **dict.fromkeys(["PRESMOKE_MAKE_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"], "7"),
        "PRESMOKE_PROJECT_ROOT": str(project.root),
        "PRESMOKE_STATE_DIR": str(run.directory / ".state"),
        "PRESMOKE_ARCH": "dav-2201",
        "PRESMOKE_MODE": "npu",
        "PRESMOKE_WERROR": "1",
        "PRESMOKE_CASE": "a",
        "PRESMOKE_ATTEMPT": "1",
        "PWD": str(project.root / "cases" / "a"),
        "OWN": f"$1 {project.env['HOME']}",
    }
    for stage in ("build", "run"):
        found = variables(project, stage)
        assert {name: found.get(name) for name in wanted} == wanted
        assert found["PRESMOKE_ASCEND_LOG_ROOT"] == found["ASCEND_PROCESS_LOG_PATH"]


def test_stages_find_the_callers_python_and_not_ours(project):
    project.program("python3", "echo the callers")
    project.case("a", run="python3", expect=["the callers"], verify=DUMP.format("env"))
    project.run(env={"PATH": f"{project.bin}:/usr/bin:/bin"}).assert_all_agree(0)
    assert sys.prefix not in variables(project, "env")["PATH"]


def test_a_login_profile_that_picks_a_card_is_refused(project):
    (project.host / "home" / ".bash_profile").write_text("export ASCEND_RT_VISIBLE_DEVICES=0\n")
    project.case("a")
    run = project.run()
    assert run.code == 2 and "login profile" in run.stderr


def test_a_stage_does_not_read_bashrc_when_the_run_was_started_over_ssh(project):
    (project.host / "home" / ".bashrc").write_text("export FROM_BASHRC=yes\n")
    project.case("a", run='[ -z "${FROM_BASHRC-}" ]')
    project.run(env={"SSH_CLIENT": "127.0.0.1 50000 22"}).assert_all_agree(0)


def test_values_of_variables_reach_no_file_of_the_run(project):
    project.case("a", run="false", env={"OWN": "hunter2-own"})
    project.case("b", env={"COPY": "${TOKEN}"})
    run = project.run(env={"TOKEN": "hunter2-caller"}).assert_all_agree(1)
    files = [path for path in run.directory.rglob("*") if path.is_file()]
    assert len(files) > 10 and not [path for path in files if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    ("command", "capped"),
    [
        ("make -j", "-j3"),
        ("make -j 64 all", "-j3 all"),
        ("make --jobs=2", "--jobs 2"),
        ("cmake --build . -j", "--build . -j3"),
        ("cmake -S . -j", "-S . -j"),
    ],
)
def test_the_parallelism_of_a_build_is_capped_even_in_a_login_shell(project, command, capped):
    (project.host / "home" / ".bash_profile").write_text(f"PATH={project.bin}:$PATH\n")
    for tool in ("make", "cmake"):
        project.program(tool, 'echo "$*" >> "$NOTES/calls"')
    project.runner("a", build=f"bash -lc '{command}'")
    project.run(make_jobs=3).assert_all_agree(0)
    assert project.noted("calls") == [capped]


def test_a_runner_with_a_cmake_function_of_its_own_is_capped_too(project):
    project.program("cmake", 'echo "$*" >> "$NOTES/calls"')
    own = 'cmake() { command cmake "$@" -own; }; export -f cmake'
    project.runner("a", build=f"{own}; cmake --build . -j")
    project.run(make_jobs=3).assert_all_agree(0)
    assert project.noted("calls") == ["--build . -j3 -own"]


def test_a_runner_is_cleaned_at_the_end_only_when_it_passed(project):
    logging_runner(project, "good")
    logging_runner(project, "bad", run="false")
    project.run(retries=0).assert_all_agree(1)
    order = [line.split() for line in project.noted("order")]
    stages = {case: [stage for name, stage in order if name == case] for case in ("good", "bad")}
    assert stages == {
        "good": ["clean", "build", "run", "verify", "clean"],
        "bad": ["clean", "build", "run"],
    }


def test_a_group_is_cleaned_when_its_last_member_has_ended(project):
    logging_runner(project, "package")
    logging_runner(project, "user")
    project.write("cases/user/case.toml", 'needs = ["package"]\n')
    project.write("presmoke.toml", '[[override]]\nmatch = "*"\ngroup = "ops"\n')
    project.run().assert_all_agree(0)
    order = project.noted("order")
    assert order[3:5] == ["package verify", "user clean"]
    assert sorted(order[-2:]) == ["package clean", "user clean"]


def test_after_orders_runs_however_the_first_ends(project):
    project.case("a", build=LOG.format("build"), run=LOG.format("run"), after=["b"])
    project.case("b", run=f"sleep 0.5; {LOG.format('run')}; false")
    assert project.run().statuses == {"a": "PASS", "b": "FAIL"}
    assert project.noted("order")[-1] == "a run"


def test_builds_overlap_runs(project):
    wait_for = 'touch "$NOTES/{}"; until [ -e "$NOTES/{}" ]; do sleep 0.05; done'
    project.case("a", run=wait_for.format("running", "building"))
    project.case("b", build=wait_for.format("building", "running"))
    project.run(cards="virtual:1", jobs=1, timeout=30, build_timeout=30).assert_all_agree(0)


def test_a_failed_case_keeps_its_build_and_gets_a_command_that_reproduces_it(project):
    build = 'echo "$BUILD_DIR" >> "$NOTES/$PRESMOKE_CASE"; touch "$BUILD_DIR/x"'
    project.case("it's bad", build=build, run="false")
    project.case("good", build=build)
    run = project.run().assert_all_agree(1)
    assert [str(path.parent) for path in run.directory.rglob("x")] == project.noted("it's bad")
    again = subprocess.run(run["it's bad"].reproduce, shell=True, env=project.env, cwd=project.root)
    assert again.returncode == 1
    assert (len(project.noted("it's bad")), len(project.noted("good"))) == (2, 1)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_awkward_paths_and_ids_work(make_project, locale):
    project = make_project("""a "b" 'c' $HOME 算子""")
    ids = ["向量/加 法", "$(touch pwned)'\"", "/".join(["x" * 200] * 3)]
    for case_id in ids:
        project.case(case_id, build='touch "$BUILD_DIR/x"', run=f'[ "$LANG" = {locale} ]')
    run = project.run(out=None, env={"OUT_ROOT": "my out/运行", "LANG": locale})
    run.directory = project.root / "my out/运行"
    assert run.assert_all_agree(0).statuses == dict.fromkeys(ids, "PASS")
    assert all(case_id in run.read(run[case_id].log_file) for case_id in ids)
    assert not list(project.root.rglob("pwned"))
