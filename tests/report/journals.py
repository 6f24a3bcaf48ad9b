"""Run directories written event by event, for sizes and timings that no test can wait for."""

from msgspec.structs import replace

from presmoke.causes.inner_tests import summarise
from presmoke.model import events
from presmoke.model.card import Card, HostInfo, Slots
from presmoke.model.case import CaseKey, Stage
from presmoke.model.environment import Environment
from presmoke.model.layout import AttemptFiles
from presmoke.model.outcome import Ending, Reason, Status
from presmoke.model.plan import Plan, PlannedCase, RunOptions
from presmoke.record.fold import load_run
from presmoke.record.journal import encode_json
from presmoke.report.templates import Templates
from presmoke.report.write import write_reports

START = 1_800_000_000.0
HOST = "ci-1"


class Story:
    """Each case builds and runs on the card that is free first."""

    def __init__(self, directory, cards=2, commit=None, root="/ci/ops", **options):
        self.root = root
        self.directory, self.commit, self.options = directory, commit, RunOptions(**options)
        self.free_at = dict.fromkeys(range(cards), START)
        self.cases, self.events = [], []

    def case(
        self,
        case_id,
        run=1.0,
        build=0.0,
        rc=0,
        output="",
        analysis=None,
        expected=None,
        junit=None,
        **fields,
    ):
        """An `rc` of 124 is a timeout. `fields` go into the run stage's last event."""
        total, on_card = expected or (None, None)
        stem = case_id.replace("/", "__")
        self.cases.append(
            PlannedCase(id=case_id, mode="npu", stem=stem, expected_s=total, expected_run_s=on_card)
        )
        card = min(self.free_at, key=self.free_at.get)
        self.last_files = files = AttemptFiles(f"full_card{card}", self.cases[-1].file_name)
        about = {"case": case_id, "mode": "npu", "attempt": 1}
        self._stage(about, Stage.BUILD, (), build, 0, self.free_at[card], files, "")
        self._stage(about, Stage.RUN, (card,), run, rc, self.free_at[card] + build, files, output)
        if junit:
            path = self.directory / files.junit
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(junit)
            fields["tests"] = summarise(path)
        self.events[-1] = replace(self.events[-1], **fields)
        self.free_at[card] = end = self.free_at[card] + build + run
        reason = {0: "", 124: "timeout"}.get(rc, "nonzero rc")
        outcome = {"time": end, "status": Status.FAIL if rc else Status.PASS, "reason": reason}
        where = {"host": HOST, "cards": (card,), "directory": files.directory}
        self.events.append(events.AttemptFinished(**about, **outcome, **where))
        if analysis:
            self.events.append(events.ProfileAnalysed(time=end, summary=analysis, **about))
        self.events.append(events.CaseFinished(**about, **outcome))
        return self

    def _stage(self, about, stage, cards, seconds, rc, time, files, output):
        about = {**about, "host": HOST, "stage": stage}
        ending = Ending.TIMED_OUT if rc == 124 else Ending.EXITED
        span = (0, len(output.encode()))
        self.events += [
            events.StageStarted(time=time, cards=cards, command=f"./{stage.value}.sh", **about),
            events.StageFinished(
                time=time + seconds, ending=ending, rc=rc, duration_s=seconds, output=span, **about
            ),
        ]
        if output:
            log = self.directory / files.stage_log(stage)
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text(output)

    def opening(self):
        plan = Plan(arch="dav-2201", modes=("npu",), cases=tuple(self.cases))
        slots = Slots(jobs=1, builds=len(self.free_at), make_jobs=1, npu_slots=1, cpu_run_slots=1)
        cards = tuple(Card(id=card, virtual=True) for card in self.free_at)
        info = HostInfo(name=HOST, pid=1, cards=cards, slots=slots)
        started = events.RunStarted(
            time=START,
            run_id=self.directory.name,
            version="0",
            project_root=self.root,
            commit=self.commit,
            plan=plan,
            options=self.options,
            environment=Environment(),
        )
        return [started, events.HostJoined(time=START, host=HOST, pid=1, info=info)]

    def write(self):
        """Only the journal and the logs."""
        middle = sorted(self.events, key=lambda event: event.time)
        lines = [*self.opening(), *middle, events.RunFinished(time=middle[-1].time)]
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "events.jsonl").write_bytes(
            b"".join(encode_json(e) + b"\n" for e in lines)
        )
        return self.directory

    def load(self):
        return load_run(self.write())

    def report(self, record=None):
        record = record or self.load()
        write_reports(record, Templates(None, print))
        return record


def junit(passed=0, failed=0, message="the tail block was dropped", detail=""):
    failure = f'<failure message="{message}">{detail}</failure>'
    tests = [f'<testcase classname="test_pad" name="test_tail">{failure}</testcase>'] * failed
    tests += (f'<testcase classname="test_pad" name="test_{n}"/>' for n in range(passed))
    return f"<testsuite>{''.join(tests)}</testsuite>"


def eventful(directory):
    """A reported run with a baseline, a hang, inner tests, checks of a card and a warning."""
    stack = "wait_for_peer (ring.py:41)\nmain (ring.py:77)"
    hung = (events.HungProcess(pid=7, command="python3 ring.py", state="sleeping", stack=stack),)
    story = Story(directory).case("ops/add")
    story.case("ops/ring", rc=124, hung=hung, hints=("A lock is left in the extension cache.",))
    for number in range(5):
        story.case(f"ops/tile{number}", rc=2, output="/ci/ops/k.h:6:3: error: no member 'rows'\n")
    story.case("ops/pad", rc=1, junit=junit(passed=2, failed=1), codes=("507035",))
    story.case("ops/large", rc=137, output="max error: 0.0\n", signal=9, out_of_memory=True)
    story.case("ops/old", rc=1, output="error: no tiling\n")
    card = {"time": START + 2, "host": HOST, "card": 1, "log_file": "probes/1.log"}
    control = {"case": CaseKey("ops/add", "npu"), "status": Status.FAIL, "reason": "timeout"}
    story.events += [
        events.Warned(time=START, message="CANN was not found"),
        events.CardChecked(kind="probe", status=Status.PASS, **card),
        events.CardChecked(kind="control", **control, **card),
    ]
    record = story.load()
    _, ring, *failures, old = record.results
    for result in (ring, *failures):
        result.origin = "known" if "tile" in result.case.id else "new"
    ring.blame, record.cards[HOST, 1].victims = "card", [ring]
    old.status, old.kind, old.origin = Status.SKIP, Reason.KNOWN_FAILURE, "known"
    old.reason = old.kind.text(old.reason)
    return story.report(record)
