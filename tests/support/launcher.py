"""Run presmoke many times at little cost, through launch_server.py."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.project import Project, Run

CHECKOUT = Path(__file__).parents[2]


class Launcher:
    def __init__(self, process):
        self._process = process

    def run(self, project, arguments, directory, env=(), in_server=False):
        run = Run.__new__(Run)
        run.directory = directory
        run._stdout, run._stderr = project.host / "stdout", project.host / "stderr"
        request = {
            "arguments": arguments,
            "cwd": project.root,
            "env": {**project.env, **dict(env)},
            "stdout": run._stdout,
            "stderr": run._stderr,
            "in_server": in_server,
        }
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        code = int(self._process.stdout.readline())
        run.process = SimpleNamespace(poll=lambda: code, wait=lambda _: code)
        return run.wait()


@contextmanager
def launching(checkout=CHECKOUT):
    command = [sys.executable, Path(__file__).with_name("launch_server.py"), checkout]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, tempfile.TemporaryDirectory() as name:
        launcher, project = Launcher(process), Project(f"{name}/project", f"{name}/host")
        project.case("a", run="false")
        # Doing this much in the server loads what each fork would have to load.
        assert launcher.run(project, ["list"], None, in_server=True).code == 0
        launcher.run(project, ["--cards=virtual:2", "--out=out"], None)
        assert launcher.run(project, ["report", "out"], None, in_server=True).code == 1
        yield launcher
