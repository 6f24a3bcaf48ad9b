"""Sequences of runs, stops, edits, resumes, reruns and merges, against a model of what passes."""

import json
import platform
import random
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from tests.support.project import Project, Run, to_flags

CASES = ("a", "b", "c")
STEPS = 4
SKIP_REASON = "not run"
BEHAVIOURS = {
    "passes": "true",
    "fails": "exit 1",
    "skips": f"echo {SKIP_REASON}; exit 77",
    "writes nothing": "exit 0",
    "needs CANN 1": 'grep -qx version=1 "$ASCEND_HOME_PATH"/*/*.info',
    "warns": '[ "$PRESMOKE_WERROR" = 0 ]',
    "fails at first": '[ "$PRESMOKE_ATTEMPT" != 1 ]',
    "faults at first": '[ "$PRESMOKE_ATTEMPT" != 1 ] || { echo error code is 507033; exit 1; }',
}
PLACES = ("script", "case.toml", "shared", "input", "input")
# Each case writes into the checkout. The stage with the number $STOP_AT signals the run.
STAGE = """\
echo "$PRESMOKE_CASE" >> "$STARTED"; echo $$ > output.txt
mapfile started < "$STARTED"
if [ ${#started[@]} = "$STOP_AT" ]; then kill -s $SIGNAL $PRESMOKE_PID; exec sleep 300; fi
"""
USERS_FILES = (
    *("notes.txt", "full_card0_notes.txt", "full_card0/notes.txt", "retry_x_card0/notes.txt"),
    *("artifacts/notes.txt", "artifacts/mine__npu/notes.txt", "events.jsonl"),
)

STRICTER = ({"werror": True}, {"fail_on_flaky": True}, {"repeat": 2})


@dataclass
class Known:
    """What the model knows of a run directory."""

    run: Run
    scope: set
    options: dict
    tree: tuple
    started: set = field(default_factory=set)
    of_shards: set = field(default_factory=set)

    @property
    def untested(self):
        """Its cases, if they all skipped themselves."""
        skipped = {event["case"] for event in self.run.events("case_finished", status="SKIP")}
        return skipped if skipped >= self.scope else set()

    @property
    def owed(self):
        """The cases that a rerun must take."""
        ended = self.run.events("case_finished")
        done = {event["case"] for event in ended if event["status"] != "FAIL"}
        return (self.scope - done) | self.untested | self.of_shards


class Sequence(RuleBasedStateMachine):
    """`note` gets the name of each thing that happens, and each violation as an AssertionError.

    Hypothesis orders the steps. Their details come from `rng`, weighted so that many runs are
    nearly green: with even odds, few merges or resumes would have a green to get wrong.
    """

    def __init__(self, launcher, note, rng):
        super().__init__()
        self.launcher, self.note, self.rng = launcher, note, rng
        self.base = Path(tempfile.mkdtemp(prefix="presmoke-sequence-"))
        self.project = Project(self.base / "project", self.base / "host")
        self.behaviours, self.places, self.commits = {}, {}, 0
        self.known, self.users_files = {}, []

    def teardown(self):
        shutil.rmtree(self.base)

    @initialize()
    def begin(self):
        self.note("sequence")
        self.cards, self.has_git = f"virtual:{self.rng.choice([1, 2])}", self.rng.random() < 0.5
        self.project.write("cases/common/stage.sh", STAGE)
        self.project.write(".gitignore", "data\n")
        self.project.env["ASCEND_HOME_PATH"] = str(self.base / "cann")
        self.install_cann(1)
        usual = self.maybe(0.1, ["skips"]) or "passes"
        for case in CASES:
            self.edit(case, self.maybe(0.25, list(BEHAVIOURS)) or usual, "script")
        if self.has_git:
            self.project.git("init", "-q", "--template=")
            self.project.commit()
        self.start(self.rng.choice(["out", "shard1"]), self.strictness(), self.stop(0.5))

    @rule()
    def run(self):
        self.meddle()
        self.start(self.rng.choice(["out", "shard1"]), self.strictness(), self.stop(0.5))

    @rule()
    def shard_and_merge(self):
        if "shard1" not in self.known:
            self.start("shard1", self.strictness(), self.stop(0.1))
        self.meddle()
        if self.rng.random() < (0.5 if "shard2" in self.known else 0.85):
            options = self.maybe(0.15, STRICTER) or self.known["shard1"].options
            self.start("shard2", options, self.stop(0.1))
        shards = [self.known[name] for name in ("shard1", "shard2") if name in self.known]
        directories = [shard.run.directory for shard in shards]
        run = self.launch("merge", "merged", ["merge", *directories, "--out", self.path("merged")])
        options = {key: value for shard in shards for key, value in shard.options.items()}
        started = set().union(*(shard.started for shard in shards))
        known = Known(run, set(CASES), {**options, "shard": None}, shards[0].tree, started)
        known.of_shards = set().union(*(shard.untested for shard in shards))
        self.known["merged"] = known
        if run.code == 0:
            self.expect(not any(s.run.code for s in shards), "merge: green with a red shard", run)
        for shard in shards:
            self.check("merge", known, shard.tree)
        alike = len({(s.tree, str({**s.options, "shard": None})) for s in shards}) == 1
        if alike and [shard.run.code for shard in shards] == [0, 0]:
            self.expect(run.code == 0, "merge: red, though its shards are green and alike", run)

    @rule()
    def resume(self):
        self.meddle()
        runs = [name for name in self.known if name != "merged"]
        name = self.rng.choice([n for n in runs if self.known[n].run.code in (143, -9)] or runs)
        known = self.known[name]
        options = {**known.options, **(self.maybe(0.2, STRICTER) or {})}
        flags = {**options, "resume": self.path(name)}
        run, started = self.gate("resume", name, flags, self.stop(0.15))
        if run.code == 2:
            is_same = (self.tree, options) == (known.tree, known.options)
            self.expect(not is_same, "resume: refused, though nothing changed", run)
        else:
            known.run, known.options, known.started = run, options, known.started | started
            self.check("resume", known, self.tree)

    @rule()
    def rerun(self):
        self.meddle()
        runs = list(self.known.values())
        earlier = self.rng.choice([known for known in runs if known.run.code] or runs)
        name = f"rerun{len(self.known)}"
        # A copy, since a resume of the rerun reads it again.
        source = shutil.copytree(earlier.run.directory, self.base / f"of-{time.time_ns()}")
        options = {**earlier.options, "rerun_failed": source}
        run, started = self.gate("rerun", name, {**options, "out": self.path(name)}, self.stop(0.2))
        if run.code != 2:
            self.known[name] = Known(run, earlier.owed, options, self.tree, started)
            self.check("rerun", self.known[name], self.tree)

    def maybe(self, odds, choices):
        return self.rng.choice(choices) if self.rng.random() < odds else None

    def strictness(self):
        return self.maybe(0.4, STRICTER) or {}

    def stop(self, odds):
        return self.maybe(odds, [(name, stage) for name in ("TERM", "KILL") for stage in (1, 2, 3)])

    def meddle(self):
        """What a user may do between two steps."""
        if case := self.maybe(0.35, CASES):
            was_sound = self.behaviours[case] == "passes"
            faults = ["fails", "writes nothing", *BEHAVIOURS]
            behaviour = self.rng.choice(faults) if was_sound else "passes"
            self.edit(case, behaviour, self.rng.choice(PLACES))
        if self.rng.random() < 0.08:
            self.install_cann(3 - self.cann)
        if self.has_git and self.rng.random() < 0.05:
            self.project.commit()
            self.commits += 1
        if file := self.maybe(0.3, USERS_FILES):
            self.add_a_file(self.path(self.rng.choice(["out", "shard1", "merged"])) / file)
        if action := self.maybe(0.25, [self.report, self.report, self.fail_to_start]):
            action(*self.rng.choice(list(self.known.items())))

    def report(self, name, known):
        run = self.launch("report", name, ["report", self.path(name)])
        expected = {-9: [1], 2: [1, 143]}.get(known.run.code, [known.run.code])
        self.expect(run.code in expected, "report: gives the wrong verdict", run)

    def fail_to_start(self, name, known):
        flags = {"filter": "nothing", "out": self.path(name)}
        known.run = run = self.gate("bad start", name, flags, None)[0]
        verdict = self.path(name) / "effective_rc.txt"
        is_green = verdict.exists() and verdict.read_text() == "0\n"
        self.expect(run.code == 2 and not is_green, "bad start: the old green remains", run)

    def add_a_file(self, path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("" if path.name == "events.jsonl" else "mine")
            # A second link shows whether the first is gone, wherever it may have been moved.
            link = self.base / f"link-{time.time_ns()}"
            link.hardlink_to(path)
            self.users_files.append((link, path.read_text()))

    def install_cann(self, version):
        self.cann = version
        info = self.base / f"cann/{platform.machine()}-linux/ascend_toolkit_install.info"
        info.parent.mkdir(parents=True, exist_ok=True)
        info.write_text(f"version={version}\n")

    def edit(self, case, behaviour, place):
        """A case's behaviour lies in one of PLACES. Git ignores its input."""
        self.behaviours[case], self.places[case] = behaviour, place
        text = {place: BEHAVIOURS[behaviour]}
        sources = "../common/stage.sh", f"../common/{case}.sh", f"../../data/{case}.sh", "script.sh"
        steps = [
            *(f". ./{name}" for name in sources),
            text.get("case.toml", "true"),
            "echo > result",
        ]
        keys = {"run": "; ".join(steps), "verify": "cat result", "inputs": ["data"]}
        files = {
            f"cases/{case}/script.sh": text.get("script", "true"),
            f"cases/common/{case}.sh": text.get("shared", "true"),
            f"data/{case}.sh": text.get("input", "true"),
            f"cases/{case}/case.toml": "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()),
        }
        for name, content in files.items():
            if not (self.project.root / name).exists() or self.project.read(name) != content:
                self.project.write(name, content)

    @property
    def tree(self):
        return tuple(self.behaviours.items()), tuple(self.places.items()), self.commits, self.cann

    def path(self, name):
        """One of them lies in the checkout."""
        return (self.project.root if name == "shard1" else self.base) / name

    def start(self, name, options, stop):
        options = {**options, "shard": {"shard1": "1/2", "shard2": "2/2"}.get(name)}
        run, started = self.gate("run", name, {**options, "out": self.path(name)}, stop)
        self.expect(run.code != 2, "run: did not start", run)
        planned = {case["id"] for case in run.events("run_started")[0]["plan"]["cases"]}
        scope = planned if options["shard"] else set(CASES)
        self.known[name] = Known(run, scope, options, self.tree, started)
        self.check("run", self.known[name], self.tree)
        if not stop and {self.behaviours[case] for case in scope} - {"skips"} == {"passes"}:
            self.expect(run.code == 0, "run: red, though all is sound", run)

    def gate(self, kind, name, options, stop):
        """Returns the run, and the cases of which a stage started."""
        started = self.project.notes / "started"
        started.write_text("")
        signal, number = stop or ("", "")
        env = {"STARTED": str(started), "SIGNAL": signal, "STOP_AT": str(number)}
        run = self.launch(kind, name, to_flags({**options, "cards": self.cards}), env)
        if run.code < 0:
            time.sleep(0.011)  # No user edits a file within the clock's tick in which a run died.
        return run, set(self.project.noted("started"))

    def launch(self, kind, name, arguments, env=()):
        run = self.launcher.run(self.project, arguments, self.path(name), env)
        endings = {0: "green", 1: "red", 2: "refused", 143: "stopped", -9: "killed"}
        self.note(f"{kind}: {endings[run.code]}")
        if run.code not in (2, -9):
            try:
                run.assert_all_agree(run.code)
            except AssertionError as error:
                self.expect(False, f"{kind}: the outputs disagree", error)
        for link, content in list(self.users_files):
            if link.stat().st_nlink != 2 or link.read_text() != content:
                self.users_files.remove((link, content))
                self.expect(False, f"{kind}: a file of the user's is gone", run)
        return run

    def check(self, kind, known, tree):
        """Green means that each case in its scope passed on `tree`, or skipped beside a pass."""
        run, options = known.run, known.options
        if run.code != 0:
            return
        left_out = known.scope - (known.started & run.statuses.keys())
        self.expect(not left_out, f"{kind}: green without a case of its scope", run)
        self.expect(known.tree[-1] == tree[-1], f"{kind}: green across two CANNs", run)
        self.expect(inputs_of(known.tree) == inputs_of(tree), f"{kind}: green across inputs", run)
        has_passed = "PASS" in run.statuses.values()
        self.expect(has_passed, f"{kind}: green, though everything skipped", run)
        for case, behaviour in tree[0]:
            if case in known.scope - left_out and behaviour == "writes nothing":
                self.expect(False, f"{kind}: green on a stale or missing output", run)
            elif case in known.scope - left_out:
                fails = behaviour == "fails" or (behaviour == "warns" and options.get("werror"))
                fails = fails or (behaviour == "needs CANN 1" and tree[-1] != 1)
                self.expect(not fails, f"{kind}: green, though a case fails on this tree", run)
                if not fails:
                    status = "SKIP" if behaviour == "skips" else "PASS"
                    self.expect(
                        run[case].status == status, f"{kind}: green, with a stale skip", run
                    )
        forgives_faults = not options.get("fail_on_flaky") and not options.get("repeat")
        for attempt in run.events("attempt_finished", status="FAIL", reason="nonzero rc"):
            ends = run.events("stage_finished", case=attempt["case"], attempt=attempt["attempt"])
            is_fault = any(end.get("codes") for end in ends)
            self.expect(is_fault and forgives_faults, f"{kind}: green after a failure", run)

    def expect(self, holds, otherwise, detail):
        if not holds:
            self.note(AssertionError(otherwise, repr(detail)))


def inputs_of(tree):
    places = dict(tree[1])
    return {(case, does) for case, does in tree[0] if places[case] == "input" and does != "passes"}


def run_sequences(launcher, count, first_seed, on_violation):
    """Returns how often each thing happened."""
    tally = Counter()

    def note(what):
        if isinstance(what, AssertionError):
            on_violation(what, tally["sequence"])
        else:
            tally[what] += 1

    options = settings(
        max_examples=count,
        stateful_step_count=STEPS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )

    @seed(first_seed)
    def new_sequence():
        return Sequence(launcher, note, random.Random(f"{first_seed} {tally['sequence']}"))

    run_state_machine_as_test(new_sequence, settings=options)
    return tally
