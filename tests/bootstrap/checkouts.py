"""Scratch copies of this repository, and a way to start them with no package index."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The Python that a user would type, without the packages of the tests.
BARE_PYTHON = os.path.realpath(sys.executable)

# Stands in for the command line, to show what the launcher hands it.
PROBE = """
import json, os, sys

def main(argv, home):
    if argv[:1] == ["require"]:
        from presmoke.bootstrap.extras import MODULES, require
        require(argv[1])
        __import__(MODULES[argv[1]][0])
    with open("/proc/self/environ") as file:
        environment = dict(entry.split("=", 1) for entry in file.read().split("\\0") if entry)
    seen = dict(argv=argv, home=home, pid=os.getpid(), prefix=sys.prefix, file=__file__)
    print(json.dumps({**seen, "environment": environment}))
    return 7 if "fail" in argv else 0
"""


def download_wheels(directory, version, machine):
    """Follow the recipe in the docs, which fills `directory/wheelhouse`."""
    recipe = re.search(
        r"```bash\nversion=.*?\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.S
    )
    shutil.copytree(ROOT / "presmoke/pins", directory / "presmoke/pins", dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "version": version, "machine": machine}
    subprocess.run(["bash", "-ec", recipe[1]], cwd=directory, env=environment, check=True)
    return directory / "wheelhouse"


def offline(scratch):
    """An environment in which pip finds nothing, and a run touches nothing outside `scratch`."""
    (scratch / "index").mkdir(exist_ok=True)
    return {
        "PATH": f"{Path(BARE_PYTHON).parent}:{os.environ['PATH']}",
        "HOME": str(scratch),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": (scratch / "index").as_uri(),
        "PRESMOKE_CARD_LOCK_DIR": str(scratch / "card-locks"),
        "ASCEND_HOME_DIR": str(scratch / "no-cann"),
        "ASCEND_OPP_PATH": str(scratch / "opp"),
    }


class Checkout:
    def __init__(self, scratch, wheelhouse=None, name="checkout"):
        self.scratch = scratch
        self.path = scratch / name
        for folder in ("presmoke", "cases", "templates"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / folder, self.path / folder, ignore=ignore)
        for pattern in ("*.py", "*.toml", "README.md", "LICENSE"):
            for file in ROOT.glob(pattern):
                shutil.copy(file, self.path)
        if wheelhouse:
            (self.path / "wheelhouse").symlink_to(wheelhouse)

    def with_probe(self):
        """Replace all subpackages with the probe, which needs no pins and so sets up faster."""
        for package in self.path.glob("presmoke/*/__init__.py"):
            if package.parent.name not in ("bootstrap", "util"):
                shutil.rmtree(package.parent)
        (self.path / "presmoke/cli").mkdir()
        (self.path / "presmoke/cli/__init__.py").write_text(PROBE)
        (self.path / "presmoke/pins/runtime.txt").write_text("")
        return self

    def start(self, *arguments, through=(), cwd=None, **variables):
        return subprocess.Popen(
            [*through, BARE_PYTHON, self.path / "run_presmoke.py", *arguments],
            cwd=cwd or self.scratch,
            env={**offline(self.scratch), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))


def finish(process):
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def seen(result):
    """What the probe printed, which must be all of standard output."""
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
