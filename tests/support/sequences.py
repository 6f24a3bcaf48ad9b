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
from typing import NamedTuple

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
MARKS = ("flaky", "xfail")
# The cases in USERS need the set-up. It installs a token, and exports the same one.
SETUP, USERS = "install", ("a", "b")
SETUP_TABLE = f"""\
[[setup]]
name = "{SETUP}"
run = '''
echo $$ > "$NOTES/installed"; echo TOKEN=$$ >> "$PRESMOKE_ENV"
. cases/common/stage.sh; . ./setup.sh'''
teardown = ': > "$NOTES/installed"; echo >> "$NOTES/teardowns"'
"""
SETUP_BEHAVIOURS = {
    "passes": "true",
    "fails": "exit 1",
    "skips": f"echo {SKIP_REASON}; exit 77",
    "exports nonsense": 'echo nonsense >> "$PRESMOKE_ENV"',
}
CHECK_SETUP = '{ read it < "$NOTES/installed" && [ $it = "$TOKEN" ]; } || echo >> "$NOTES/unserved"'
USERS_FILES = (
    *("notes.txt", "full_card0_notes.txt", "full_card0/notes.txt", "retry_x_card0/notes.txt"),
    *("artifacts/notes.txt", "artifacts/mine__npu/notes.txt", "events.jsonl"),
)

STRICTER = ({"werror": True}, {"fail_on_flaky": True}, {"repeat": 2})


class Tree(NamedTuple):
    """All that decides what passes. The first three are by case."""

    behaviours: tuple
    places: tuple
    marks: tuple
    setup: str | None
    commits: int
    cann: int

    def is_kept_from_running(self, case):
        return case in USERS and self.setup not in (None, "passes")

    def always_fails(self, case, options):
        behaviour = dict(self.behaviours)[case]
        return (
            behaviour in ("fails", "writes nothing")
            or (behaviour == "warns" and options.get("werror"))
            or (behaviour == "needs CANN 1" and self.cann != 1)
        )

    def status_if_sound(self, case, options):
        """The status that the case must get whatever the timing, if that is no failure."""
        behaviour, mark = dict(self.behaviours)[case], dict(self.marks)[case]
        if self.is_kept_from_running(case):
            return None
        if behaviour == "skips" or (mark == "xfail" and behaviour == "fails"):
            return "SKIP"
        is_retried = mark == "flaky" and not (options.get("fail_on_flaky") or options.get("repeat"))
        passes = behaviour == "passes" or (behaviour == "fails at first" and is_retried)
        return "PASS" if passes and mark != "xfail" else None

    @property
    def inputs(self):
        places = dict(self.places)
        return {
            (c, does) for c, does in self.behaviours if places[c] == "input" and does != "passes"
        }


@dataclass
class Known:
    """What the model knows of a run directory."""

    run: Run
    scope: set
    options: dict
    tree: Tree
    started: set = field(default_factory=set)
    of_shards: set = field(default_factory=set)

    @property
    def untested(self):
        """Its cases, if they all skipped themselves."""
        skipped = {event["case"] for event in self.run.events("case_finished", status="SKIP")}
        return self.scope if skipped >= self.scope else set()

    @property
    def owed(self):
        """The cases that a rerun must take."""
        ended = self.run.events("case_finished")
        done = {event["case"] for event in ended if event["status"] != "FAIL"}
        done -= {
            event["case"] for event in ended if "prerequisite failed" in event.get("reason", "")
        }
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
        self.behaviours, self.places, self.marks, self.commits = {}, {}, {}, 0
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
        self.setup = None
        if self.rng.random() < 0.5:
            self.project.write("presmoke.toml", SETUP_TABLE)
            self.edit_setup(self.maybe(0.15, list(SETUP_BEHAVIOURS)) or "passes")
        for case in CASES:
            self.marks[case] = self.maybe(0.15, MARKS)
            fitting = {"flaky": "fails at first", "xfail": "fails"}.get(self.marks[case], usual)
            self.edit(case, self.maybe(0.25, list(BEHAVIOURS)) or fitting, "script")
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
        if "shard1" not in self.known or (
            self.known["shard1"].run.code and self.rng.random() < 0.7
        ):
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
        if case := self.maybe(0.08, CASES):
            self.marks[case] = None if self.marks[case] else self.rng.choice(MARKS)
            self.edit(case, self.behaviours[case], self.places[case])
        if self.setup and self.rng.random() < (0.1 if self.setup == "passes" else 0.4):
            others = list(SETUP_BEHAVIOURS)[1:] if self.setup == "passes" else ["passes"]
            self.edit_setup(self.rng.choice(others))
        if self.rng.random() < 0.08:
            self.install_cann(3 - self.cann)
        if self.has_git and self.rng.random() < 0.05:
            # Tracked, and outside every case, the set-up's output would be a source.
            (self.project.root / "output.txt").unlink(missing_ok=True)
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

    def edit_setup(self, behaviour):
        self.setup = behaviour
        self.project.write("setup.sh", SETUP_BEHAVIOURS[behaviour])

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
        if self.setup and case in USERS:
            keys.update(needs=[SETUP], run=f"{CHECK_SETUP}; {keys['run']}")
        if mark := self.marks[case]:
            keys[mark] = "known trouble"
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
        by_case = (tuple(each.items()) for each in (self.behaviours, self.places, self.marks))
        return Tree(*by_case, self.setup, self.commits, self.cann)

    def path(self, name):
        """One of them lies in the checkout."""
        return (self.project.root if name == "shard1" else self.base) / name

    def start(self, name, options, stop):
        options = {**options, "shard": {"shard1": "1/2", "shard2": "2/2"}.get(name)}
        run, started = self.gate("run", name, {**options, "out": self.path(name)}, stop)
        self.expect(run.code != 2, "run: did not start", run)
        planned = {case["id"] for case in run.events("run_started")[0]["plan"]["cases"]}
        scope = planned - {SETUP} if options["shard"] else set(CASES)
        self.known[name] = Known(run, scope, options, self.tree, started)
        self.check("run", self.known[name], self.tree)
        if stop:
            return
        if {self.tree.status_if_sound(case, options) for case in scope} - {"SKIP"} == {"PASS"}:
            self.expect(run.code == 0, "run: red, though all is sound", run)
        failing = (case for case in started & scope if self.behaviours[case] == "fails")
        if self.cards == "virtual:2" and any(not self.marks[case] for case in failing):
            tried = {
                card for a in run.events("attempt_finished", status="FAIL") for card in a["cards"]
            }
            self.expect(len(tried) == 2 or "repeat" in options, "run: no try on a second card", run)

    def gate(self, kind, name, options, stop):
        """Returns the run, and the cases of which a stage started."""
        started = self.project.notes / "started"
        for note in ("started", "teardowns", "unserved"):
            (self.project.notes / note).write_text("")
        signal, number = stop or ("", "")
        env = {"STARTED": str(started), "SIGNAL": signal, "STOP_AT": str(number)}
        run = self.launch(kind, name, to_flags({**options, "cards": self.cards}), env)
        if run.code < 0:
            time.sleep(0.011)  # No user edits a file within the clock's tick in which a run died.
        self.check_setup(kind, run)
        return run, set(self.project.noted("started"))

    def check_setup(self, kind, run):
        """It runs once, before its cases, and is torn down once, after them."""
        noted = self.project.noted
        starts, teardowns = noted("started").count(SETUP), len(noted("teardowns"))
        self.expect(not noted("unserved"), f"{kind}: a case ran without its set-up", run)
        is_retried = self.setup in ("fails", "exports nonsense")
        self.expect(starts <= 1 or is_retried, f"{kind}: a set-up ran twice", run)
        self.expect(teardowns <= 1, f"{kind}: a teardown ran twice", run)
        self.expect(teardowns or not starts or run.code == -9, f"{kind}: no teardown", run)
        if any(self.tree.is_kept_from_running(case) for case in noted("started")):
            self.expect(False, f"{kind}: a case ran, though its set-up did not pass", run)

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
        statuses, marks = run.statuses, dict(tree.marks)
        blocked = set(filter(tree.is_kept_from_running, known.scope))
        left_out = known.scope - ((known.started | blocked) & statuses.keys())
        self.expect(not left_out, f"{kind}: green without a case of its scope", run)
        self.expect(known.tree.cann == tree.cann, f"{kind}: green across two CANNs", run)
        self.expect(known.tree.inputs == tree.inputs, f"{kind}: green across inputs", run)
        self.expect(not blocked or tree.setup == "skips", f"{kind}: green on a bad set-up", run)
        has_passed = "PASS" in map(statuses.get, CASES)
        self.expect(has_passed, f"{kind}: green, though everything skipped", run)
        for case, behaviour in tree.behaviours:
            if case not in known.scope - left_out:
                continue
            fails, skips = tree.always_fails(case, options), case in blocked or behaviour == "skips"
            if marks[case] == "xfail" and not skips:
                passes = run.events("attempt_finished", case=case, status="PASS")
                is_expected = not passes and (fails or behaviour.endswith("at first"))
                self.expect(is_expected, f"{kind}: green, though an xfail case passes", run)
            elif fails and not skips:
                self.expect(False, f"{kind}: green, though a case {behaviour} on this tree", run)
                continue
            status = "SKIP" if skips or marks[case] == "xfail" else "PASS"
            self.expect(statuses[case] == status, f"{kind}: green, with a stale status", run)
        # A pass on a second card excuses nothing: only a device fault or `flaky` does.
        forgives = not options.get("fail_on_flaky") and not options.get("repeat")
        for attempt in run.events("attempt_finished", status="FAIL", reason="nonzero rc"):
            ends = run.events("stage_finished", case=attempt["case"], attempt=attempt["attempt"])
            mark = marks.get(attempt["case"])
            has_excuse = mark or any(end.get("codes") for end in ends)
            is_fine = has_excuse and (forgives or mark == "xfail")
            self.expect(is_fine, f"{kind}: green after a failure", run)

    def expect(self, holds, otherwise, detail):
        if not holds:
            self.note(AssertionError(otherwise, repr(detail)))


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
