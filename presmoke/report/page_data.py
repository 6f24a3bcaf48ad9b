"""The JSON inside `report.html`, from which its scripts draw the timeline and the cases."""

from collections.abc import Iterable, Iterator

from presmoke.causes.attempt_output import tests_of
from presmoke.causes.groups import causes_of, headlines_of
from presmoke.model.events import CardChecked
from presmoke.model.outcome import SPOILED_BY_OTHERS, Status
from presmoke.record.cost import slots_per_card
from presmoke.record.journal import encode_json
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord, Step
from presmoke.report import summaries
from presmoke.report.excerpts import Quote, quote_failure, step_output
from presmoke.util.text import one_line, printable, shorten

# The page stays small enough to open and to mail: the more logs, the less of each.
FAILING_OUTPUT_BUDGET, MOST_OF_A_FAILING_OUTPUT = 4_000_000, 16_000
OTHER_OUTPUT_BUDGET, MOST_OF_ANOTHER_OUTPUT = 1_000_000, 1500
INNER_TEST_BUDGET, MOST_INNER_TESTS = 10_000, 500
MAX_COMMAND_CHARS = 300
MAX_SAMPLES = 600

_Json = dict[str, object]


def page_data(record: RunRecord) -> Iterator[bytes]:
    """The JSON in pieces, a case at a time."""
    data = _Data(record)
    yield _encode(data.header()).removesuffix(b"}") + b',"cases":['
    for number, result in enumerate(record.results):
        yield (b",\n" if number else b"\n") + _encode(data.case(result))
    yield b"]}"


def _encode(value: object) -> bytes:
    """JSON without `<`, so that no text can end the script element."""
    return encode_json(value).replace(b"<", b"\\u003c")


def _short(text: str) -> str:
    return shorten(one_line(text), MAX_COMMAND_CHARS)


def _fit(quotes: list[Quote], limit: int) -> tuple[str, int | None]:
    """The lines as a text of about this length, and which of its lines is the cause."""
    lines = [quote.text for quote in quotes]
    cause = next((number for number, quote in enumerate(quotes) if quote.is_cause), None)
    if cause is None:
        return shorten("\n".join(lines), limit), None
    before, after = (shorten("\n".join(x), limit // 2) for x in (lines[:cause], lines[cause + 1 :]))
    above = before.split("\n") if before else []
    return "\n".join([*above, lines[cause], after]).rstrip("\n"), len(above)


class _Data:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._headlines = headlines_of(record)
        self._causes = {r: n for n, cause in enumerate(causes_of(record)) for r in cause.headlines}
        attempts = record.attempts
        failed = sum(attempt.status is Status.FAIL for attempt in attempts)
        steps = sum(len(attempt.steps) for attempt in attempts)
        self._failing_chars = min(MOST_OF_A_FAILING_OUTPUT, FAILING_OUTPUT_BUDGET // (failed or 1))
        self._other_bytes = min(MOST_OF_ANOTHER_OUTPUT, OTHER_OUTPUT_BUDGET // (steps or 1))
        with_tests = sum(attempt.tests is not None for attempt in attempts)
        self._inner_tests = min(MOST_INNER_TESTS, 1 + INNER_TEST_BUDGET // (with_tests or 1))

    def header(self) -> _Json:
        record = self._record
        in_use = summaries.working_cards(record)
        return {
            "directory": record.directory.name,
            "seconds": max(0.001, self._since_start(record.ended)),
            "faults": {blame or "null": words for blame, words in summaries.FAULTS.items()},
            "hosts": [self._host(name) for name in record.hosts],
            "cards": [self._card(card) for card in in_use],
        }

    def case(self, result: CaseResult) -> _Json:
        is_worth_repeating = result in self._headlines or result.flaky
        offered = (summaries.reproduce, summaries.exec_command) if is_worth_repeating else ()
        return {
            "id": result.case.id,
            "label": one_line(result.case.label),
            "mode": result.case.mode,
            "status": result.status,
            "flaky": result.flaky,
            "reason": result.reason,
            "remark": one_line(self._headlines.get(result, result.reason)),
            "cause": self._causes.get(result),
            "origin": result.origin,
            "blame": result.blame,
            "evidence": result.evidence,
            "commands": [printable(command(self._record, result)) for command in offered],
            "tags": result.case.tags,
            "attempts": [self._attempt(attempt) for attempt in result.attempts],
        }

    def _attempt(self, attempt: Attempt) -> _Json:
        log = summaries.log_of(attempt, self._record)
        files = [("The whole log", log)] if log else []
        files += [("Runtime logs", attempt.files.runtime_logs)] if attempt.has_runtime_logs else []
        files += (
            [("Profile", f"{attempt.files.analysis}/findings.html")] if attempt.analysis else []
        )
        remarks = list(map(one_line, summaries.remarks_on(attempt, self._record)))
        remarks += (
            one_line(f"{step.stage.value} left processes behind: {', '.join(step.end.leftovers)}")
            for step in attempt.steps
            if step.end and step.end.leftovers
        )
        return {
            "number": attempt.number,
            "host": attempt.host,
            "cards": attempt.cards,
            "purpose": attempt.purpose,
            "status": attempt.status,
            "spoiled": attempt.kind in SPOILED_BY_OTHERS,
            "alone": attempt.is_alone,
            "reason": one_line(attempt.reason),
            "remarks": remarks,
            "codes": attempt.codes,
            "hang": shorten(printable(summaries.hang_of(attempt)), self._failing_chars),
            "tests": self._tests(attempt),
            "files": files,
            "steps": [self._step(attempt, step) for step in attempt.steps if step.command],
        }

    def _tests(self, attempt: Attempt) -> _Json | None:
        """An attempt's inner tests: the failed ones first, and then the skipped ones."""
        if (counts := attempt.tests) is None or counts.problem:
            return None
        order = (Status.FAIL, Status.SKIP, Status.PASS)
        tests = sorted(tests_of(self._record, attempt), key=lambda test: order.index(test.status))
        rows = [
            (test.status, _short(test.full_name), round(test.duration_s, 3), _short(test.message))
            for test in tests[: self._inner_tests]
        ]
        return {"counts": (counts.failed, counts.skipped, counts.passed), "rows": rows}

    def _step(self, attempt: Attempt, step: Step) -> _Json:
        end, marked = step.end, None
        if step is attempt.failing_step:
            quotes = quote_failure(self._record, attempt, head=10, tail=60)
            output, marked = _fit(quotes, self._failing_chars)
        else:
            output = step_output(self._record, attempt, step, 0, self._other_bytes).strip("\n")
        return {
            "stage": step.stage,
            "command": shorten(printable(step.command), MAX_COMMAND_CHARS),
            "cards": step.cards,
            "start": self._since_start(step.started),
            "seconds": round(end.duration_s if end else max(0, attempt.ended - step.started), 3),
            "waited": round(step.wait_s, 3),
            "rc": step.rc,
            "cpu": round(end.cpu_s, 3) if end else 0,
            "memory": end.peak_memory_kb if end else 0,
            "output": output,
            "marked": marked,
        }

    def _host(self, name: str) -> _Json:
        samples = [sample for sample in self._record.samples if sample.host == name]
        cpu = self._series("%", ((s.time, s.cpu_percent) for s in samples), top=100)
        cpus = self._record.start.environment.cpus or 0
        load = self._series("", ((s.time, s.load) for s in samples), top=cpus)
        return {"name": name, "samples": {"CPU use": cpu, "load": load} if samples else {}}

    def _card(self, card: CardRecord) -> _Json:
        of_host = (sample for sample in self._record.samples if sample.host == card.host)
        own = [(s.time, each) for s in of_host for each in s.cards if each.id == card.card.id]
        capacity = card.card.memory_total_mb or 0
        series = {
            "AI core use": self._series("%", ((t, s.utilisation) for t, s in own), top=100),
            "Memory": self._series(" MB", ((t, s.memory_used_mb) for t, s in own), top=capacity),
            "Power": self._series(" W", ((t, s.power_w) for t, s in own)),
        }
        return {
            "host": card.host,
            "id": card.card.id,
            "slots": slots_per_card(self._record, card.host),
            "state": card.state,
            "evidence": one_line(card.evidence),
            "quarantined": card.quarantined_at and self._since_start(card.quarantined_at),
            "busy": summaries.card_use(self._record, [card]).utilization,
            "checks": [self._check(check) for check in card.checks],
            "samples": {name: each for name, each in series.items() if each["points"]},
        }

    def _check(self, check: CardChecked) -> _Json:
        return {
            "kind": check.kind,
            "status": check.status,
            "text": one_line(summaries.describe_check(check)),
            "start": max(0, self._since_start(check.time - check.duration_s)),
            "seconds": round(check.duration_s, 3),
        }

    def _series(
        self, unit: str, readings: Iterable[tuple[float, float | None]], top: float = 0
    ) -> _Json:
        """A long series is thinned to the peak of each stretch."""
        known = [(self._since_start(t), round(v, 2)) for t, v in readings if v is not None]
        stride = len(known) // MAX_SAMPLES + 1
        stretches = (known[start : start + stride] for start in range(0, len(known), stride))
        points = [max(stretch, key=lambda point: point[1]) for stretch in stretches]
        return {"unit": unit, "top": max([top, *(value for _, value in points)]), "points": points}

    def _since_start(self, time: float) -> float:
        return round(time - self._record.start.time, 3)
