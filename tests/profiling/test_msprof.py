import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from presmoke.profiling import msprof
from tests.profiling import stand_in_msprof
from tests.profiling.builders import analyze


class Stage:
    def __init__(self, root):
        self.program = stand_in_msprof.install(root / "bin")
        self.profile, self.scratch = root / "profile", root / "scratch"

    def wrap(self, *argv):
        return msprof.wrap(self.program, argv, self.profile, self.scratch)

    def run(self, *argv, **variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(self.wrap(*argv), env=environment, capture_output=True, text=True)

    @property
    def status(self):
        return msprof.exit_status(self.scratch)

    def finish(self):
        if argv := msprof.analyze_argv(self.program, self.scratch):
            subprocess.run(argv, check=True)
        return msprof.finish(self.profile, self.scratch)


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.mark.parametrize(
    ("script", "status"),
    [("true", 0), ("exit 1", 1), ("exit 77", 77), ("exit 139", 139), ("kill -KILL $$", -9)],
)
def test_the_true_status_is_kept_and_the_profile_exported(stage, script, status):
    assert stage.run("bash", "-c", script).returncode == (137 if status < 0 else status)
    assert (stage.status, stage.finish()) == (status, None)


@pytest.mark.parametrize(("code", "seen"), [("0", 0), ("1", 255), ("3", 0)])
def test_unwrapped_the_stand_in_hides_the_status(stage, code, seen, tmp_path):
    (tmp_path / "app.sh").write_text(f"exit {code}")
    argv = [stage.program, f"--output={stage.profile}", "bash", tmp_path / "app.sh"]
    assert subprocess.run(argv, capture_output=True).returncode == seen


@pytest.mark.parametrize(
    ("trouble", "exit_code", "status", "warning"),
    [
        ("no-npu", 0, 0, "It said: [ERROR] Failed to find profiling data"),
        ("export-fails", 0, 0, "did not export"),
        ("driver-fails", 255, None, "recorded no profile"),
    ],
)
def test_trouble_in_msprof_is_told_apart_from_the_program(
    stage, trouble, exit_code, status, warning
):
    assert stage.run("true", STAND_IN_MSPROF=trouble).returncode == exit_code
    assert stage.status == status and warning in stage.finish()


def test_a_program_that_cannot_start_has_no_status_even_after_one_that_did(stage):
    stage.run("true")
    assert "cannot start no-such-program" in stage.run("no-such-program").stderr
    assert stage.status is None


def test_a_stage_that_is_killed_has_no_status(stage):
    argv = stage.wrap("bash", "-c", "echo up; exec sleep 60")
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        for each in (process, *psutil.Process(process.pid).children(recursive=True)):
            each.kill()
    assert stage.status is None and "recorded no profile" in stage.finish()


def test_arguments_and_environment_arrive_unchanged(stage):
    awkward = ["a b", "", "'\"\\`$HOME;|&<>%", "two\nlines", "--output=x", "通信", "*"]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    done = stage.run(sys.executable, "-c", show, *awkward)
    assert json.loads(done.stdout.splitlines()[0]) == awkward
    lines = stage.run("env", KEPT="a=b").stdout.splitlines()
    assert "KEPT=a=b" in lines and "PROFILER_SAMPLECONFIG={}" in lines


def test_the_program_starts_in_the_directory_given(stage, tmp_path):
    (home := tmp_path / "the case's home").mkdir()
    argv = msprof.wrap(stage.program, ["touch", "here"], stage.profile, stage.scratch, cwd=home)
    subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
    assert (home / "here").exists()


@pytest.mark.parametrize("odd", [("profile",), ("scratch",), ("profile", "scratch")])
def test_paths_that_msprof_refuses_work_and_leave_nothing_behind(stage, odd, tmp_path):
    for name in odd:
        setattr(stage, name, tmp_path / f"R&D's {name} 100%")
    argv = stage.wrap("bash", "-c", "exit 3")
    subprocess.run(argv, env={**os.environ, "ASCEND_RT_VISIBLE_DEVICES": "2,5"})
    assert (stage.finish(), stage.status) == (None, 3)
    for used in (Path(argv[-3].removeprefix("--output=")), Path(argv[-1]).parent):
        assert used in (stage.profile, stage.scratch) or not used.exists()
    result = analyze(stage.profile)
    assert result.exit_code == 0 and result.summary["ranks"] == [0, 1]
    assert result.file("communication_group.json")["collective"] == [[0, 1]]
    assert result.summary["operators"][0] == {"name": "MatMul", "calls": 2, "total_us": 1800}
