"""A small builder for projects, and a view of the runs that the real program makes of them."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil

from tests.support.tools import need

PRESMOKE = [sys.executable, "-m", "presmoke"]
MARKER = "PRESMOKE_TEST_PROJECT"
PATIENCE_S = 120


def wait_until(condition, what="the condition", timeout=60):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def on_card(card, then, otherwise="true"):
    """A stage that behaves differently when `card` is among the ones it leased."""
    return f'case ",$ASCEND_RT_VISIBLE_DEVICES," in *,{card},*) {then};; *) {otherwise};; esac'


def to_toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {to_toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def to_flags(options):
    """`timeout=1` becomes `--timeout=1`, True a lone flag, a list a repeated one, None nothing."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                flags.append(flag if item is True else f"{flag}={item}")
    return flags


class Project:
    """A checkout, with a home, card locks, an opp path and a `bin` on PATH all of its own.

    Stages can keep notes in `$NOTES`. Two projects on one `host` directory share cards and opp.
    """

    def __init__(self, root, host):
        self.root, self.host = Path(root), Path(host)
        self.bin, self.notes, self.opp = self.host / "bin", self.host / "notes", self.host / "opp"
        for directory in (self.root, self.bin, self.notes, self.opp, self.host / "home"):
            directory.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": f"{self.bin}:{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.host / "home"),
            "LANG": "C.UTF-8",
            "NOTES": str(self.notes),
            "PRESMOKE_CARD_LOCK_DIR": str(self.host / "card-locks"),
            "ASCEND_OPP_PATH": str(self.opp),
            "ASCEND_HOME_DIR": str(self.host / "cann"),
            "NPU_CARD_DEV_GLOB": str(self.host / "dev" / "davinci[0-9]*"),
            MARKER: uuid.uuid4().hex,
        }
        self._runs = 0

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.root / name).read_text()

    def noted(self, name):
        """The lines that stages wrote to `$NOTES/name`."""
        path = self.notes / name
        return path.read_text().splitlines() if path.exists() else []

    def case(self, case_id, run="true", **keys):
        lines = [f"{key} = {to_toml(value)}\n" for key, value in {"run": run, **keys}.items()]
        return self.write(f"cases/{case_id}/case.toml", "".join(lines))

    def cases(self, count, prefix="case", **keys):
        ids = [f"{prefix}{number:02}" for number in range(count)]
        for case_id in ids:
            self.case(case_id, **keys)
        return ids

    def runner(self, case_id, under="cases", **stages):
        """A `run.sh` case. With `under="scripts/presmoke/cases"` the asc-devkit preset applies."""
        branches = "".join(f"{stage})\n{body}\n;;\n" for stage, body in stages.items())
        return self.write(f"{under}/{case_id}/run.sh", f'case "$1" in\n{branches}esac\n')

    def program(self, name, script):
        """Put a bash script on PATH."""
        path = self.bin / name
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        return path

    def git(self, *arguments):
        need("git")
        identity = ["-c", "user.name=presmoke tests", "-c", "user.email=tests@example.invalid"]
        command = ["git", *identity, *arguments]
        done = subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def start(self, *arguments, env=None, popen=None, **options):
        """Start the gate, on two virtual cards unless `cards` says otherwise."""
        self._runs += 1
        if "resume" not in options:
            options.setdefault("out", self.root.parent / f"{self.root.name}-run{self._runs}")
        options.setdefault("cards", "virtual:2")
        directory = options.get("resume") or options.get("out")
        directory = self.root / directory if directory else None
        return Run(self, [*arguments, *to_flags(options)], env, directory, popen)

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def command(self, *arguments, env=None, **options):
        """Run a subcommand."""
        return Run(self, [*arguments, *to_flags(options)], env, None, None).wait()

    def listed(self, *arguments, **options):
        """The ids that `list` prints."""
        done = self.command("list", "--json", *arguments, **options)
        assert done.code == 0, done.stderr
        return [row["example"] for row in json.loads(done.stdout)]

    def survivors(self):
        """The live processes that descend from this project's runs, by their environment."""
        found = []
        for process in psutil.process_iter():
            try:
                if process.environ().get(MARKER) == self.env[MARKER]:
                    found.append(process)
            except psutil.Error:
                continue
        return found


class Run:
    """One process of presmoke. `run["id"]` is that case's entry in report.json."""

    def __init__(self, project, arguments, env, directory, popen):
        self.directory = directory
        base = project.host / f"console-{uuid.uuid4().hex[:8]}"
        self._stdout, self._stderr = base.with_suffix(".out"), base.with_suffix(".err")
        merged = {**project.env, **(env or {})}
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            defaults = {"stdout": stdout, "stderr": stderr, "cwd": project.root}
            self.process = subprocess.Popen(
                [*PRESMOKE, *map(os.fspath, arguments)],
                env={name: str(value) for name, value in merged.items() if value is not None},
                **{"stdin": subprocess.DEVNULL, **defaults, **(popen or {})},
            )

    def wait(self):
        self.code = self.process.wait(PATIENCE_S)
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def __repr__(self):
        return f"<run, exit code {self.process.poll()}\n{self.stdout}\n{self.stderr}>"

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def read(self, name):
        return (self.directory / name).read_text(errors="replace")

    @property
    def report(self):
        return json.loads(self.read("report.json"), object_hook=lambda d: SimpleNamespace(**d))

    def __getitem__(self, key):
        case_id, mode = key if isinstance(key, tuple) else (key, "npu")
        (result,) = (r for r in self.report.results if (r.example, r.mode) == (case_id, mode))
        return result

    @property
    def statuses(self):
        return {result.example: result.status for result in self.report.results}

    @property
    def quarantined(self):
        return [card.id for card in self.report.cards if card.state == "quarantined"]

    @property
    def junit(self):
        return ElementTree.parse(self.directory / "junit.xml").getroot()

    def events(self, name=None, **fields):
        """The journal's complete lines so far, as dictionaries."""
        path = self.directory / "events.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        wanted = {**fields, "event": name} if name else fields
        return [e for e in map(json.loads, lines) if wanted.items() <= e.items()]

    def assert_all_agree(self, code):
        """The exit code, the last line, JUnit and the reports tell one story."""
        assert self.code == code, self
        report, green = self.report, code == 0
        last = (self.stdout if green else self.stderr).splitlines()[-1]
        assert last == f"execute samples {'success' if green else 'failed'}"
        assert (report.verdict, report.exit_code) == ("PASS" if green else "FAIL", code)
        assert self.read("effective_rc.txt") == f"{code}\n"
        assert f"`{report.verdict}`: " in self.read("FINAL_REPORT.md")
        failures, errors = self.junit.findall(".//failure"), self.junit.findall(".//error")
        assert len(failures) == report.summary.FAIL
        assert len(self.junit.findall(".//skipped")) == report.summary.SKIP
        assert len(self.junit.findall(".//testcase")) == len(report.results) + len(errors)
        assert bool(failures or errors) != green
        return self
