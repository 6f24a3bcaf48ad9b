"""`junit.xml`: one testcase per case and mode, with its final outcome."""

from collections.abc import Iterator
from itertools import islice

from markupsafe import escape

from presmoke.causes.groups import headline_of
from presmoke.model.outcome import Status
from presmoke.record.run import Attempt, CaseResult, RunRecord, Step
from presmoke.report import junit_parts as parts
from presmoke.report import summaries
from presmoke.report.excerpts import step_output
from presmoke.util.text import shorten

# Bytes of head and tail. Spelled out, a byte takes up to five, and a text must stay under 64 KB.
_FAILING_OUTPUT = (2500, 7000)
_OTHER_OUTPUT = (200, 400)
_SHARES_OF_OUTPUT = (1, 0.3, 0.05, 0)
_MAX_EARLIER_ATTEMPTS = 10
_MAX_STACK_CHARS = 2000
_MAX_WARNINGS = 100
_MAX_MARKS = 1000
_SHORTEST_MESSAGE_CHARS = 80
_CUT_NOTE = "Cut to keep this file under 30 MB."


def junit_xml(record: RunRecord) -> Iterator[str]:
    """The file in pieces, since the logs of a large run would not fit in a tree."""
    shortest = {result: _shortest(result) for result in record.results}
    spare = parts.MAX_FILE_BYTES - sum(map(parts.size, shortest.values()))
    room = parts.Room(spare, sum(map(_weight, record.results)))
    needs_an_error = record.verdict is Status.FAIL and not record.failures
    yield parts.OPENING
    for mode in record.start.plan.modes:
        results = [result for result in record.results if result.case.mode == mode]
        yield _suite_opening(record, mode, results, errors=int(needs_an_error))
        for result in results:
            forms = (_Testcase(record, result, share).render() for share in _SHARES_OF_OUTPUT)
            yield room.fit(forms, shortest[result], _weight(result))
        if needs_an_error:
            yield parts.run_error("; ".join(record.problems))
            needs_an_error = False
        yield "  </testsuite>\n"
    yield parts.CLOSING


def _weight(result: CaseResult) -> int:
    return parts.FAILURE_WEIGHT if result.status is Status.FAIL or result.flaky else 1


def _suite_opening(record: RunRecord, mode: str, results: list[CaseResult], errors: int) -> str:
    statuses = [result.status for result in results]
    notes = [("note", note) for note in summaries.notes(record)]
    notes += islice(
        ((kind, f"{r.case.id}: {why}") for r in results for kind, why in summaries.marks_of(r)),
        _MAX_MARKS,
    )
    notes += (("warning", warning) for warning in record.warnings[:_MAX_WARNINGS])
    return parts.suite_opening(
        f"presmoke.{record.start.plan.arch}.{mode}",
        sum(result.duration_s for result in results),
        notes,
        tests=len(results) + errors,
        failures=statuses.count(Status.FAIL),
        errors=errors,
        skipped=statuses.count(Status.SKIP),
    )


def _testcase(result: CaseResult, children: list[str]) -> str:
    path, bracket, matrix = result.case.id.partition("[")
    package, _, name = path.rpartition("/")
    classname = package.replace("/", ".") or "presmoke"
    name += f"{bracket}{matrix} [{result.case.mode}]"
    return parts.testcase(classname, name, result.duration_s, children)


def _shortest(result: CaseResult) -> str:
    """A testcase that has only its outcome."""
    if result.status is Status.PASS:
        return _testcase(result, [parts.element("system-out", _CUT_NOTE)])
    tag = "failure" if result.status is Status.FAIL else "skipped"
    message = shorten(result.reason, _SHORTEST_MESSAGE_CHARS)
    return _testcase(result, [parts.element(tag, _CUT_NOTE, message=message)])


def _message(reason: str, attempt: Attempt | None = None) -> str:
    reason = shorten(reason, parts.MAX_LINE_CHARS)
    return reason if attempt is None or attempt.rc is None else f"{reason} rc={attempt.rc}"


class _Testcase:
    """A case with this share of the usual excerpts of its output."""

    def __init__(self, record: RunRecord, result: CaseResult, share: float) -> None:
        self._record, self._result, self._share = record, result, share

    def render(self) -> str:
        result = self._result
        if result.status is Status.SKIP:
            reason = parts.text([result.reason])
            children = [parts.element("skipped", reason, message=_message(result.reason))]
        else:
            children = [self._failure()] if result.status is Status.FAIL else []
            children += self._earlier_failures()
        return _testcase(result, [*children, parts.element("system-out", self._system_out())])

    def _failure(self) -> str:
        result = self._result
        about = [
            f"cause={headline_of(self._record, result)}",
            *([f"origin={result.origin}"] if result.origin else []),
            f"blame={result.blame or 'unknown'}",
            f"evidence={result.evidence}",
            f"reproduce={summaries.reproduce(self._record, result)}",
            f"exec={summaries.exec_command(self._record, result)}",
        ]
        details = self._details(result.reason, result.deciding, about)
        message = _message(result.reason, result.deciding)
        return parts.element("failure", details, message=message, type="PresmokeFailure")

    def _earlier_failures(self) -> Iterator[str]:
        """The case's earlier failed attempts, under Surefire's element names."""
        result = self._result
        tag = "flakyFailure" if result.status is Status.PASS else "rerunFailure"
        earlier = [a for a in result.attempts if a is not result.deciding and a.went_wrong]
        for attempt in earlier[:_MAX_EARLIER_ATTEMPTS]:
            about = [f"cards={','.join(map(str, attempt.cards))}", f"log={attempt.files.log}"]
            about += [f"host={attempt.host}", f"purpose={attempt.purpose.value}"]
            trace = f"<stackTrace>{self._details(attempt.reason, attempt, about)}</stackTrace>"
            message = _message(attempt.reason, attempt)
            yield parts.element(tag, trace, message=message, type="PresmokeFailure")

    def _details(self, reason: str, attempt: Attempt | None, about: list[str]) -> str:
        if attempt is None:
            return parts.text([f"reason={reason}", *about, ""])
        step = attempt.steps[-1]
        lines = [f"reason={reason}", f"rc={step.rc}", f"failing_step={step.command}", *about]
        lines += summaries.remarks_on(attempt, self._record)
        lines += shorten(summaries.hang_of(attempt), _MAX_STACK_CHARS).splitlines()
        return parts.text([*lines, "", ""]) + self._output(attempt, step, _FAILING_OUTPUT)

    def _system_out(self) -> str:
        result, attempt, directory = self._result, self._result.deciding, self._record.directory
        lines = [
            f"example={result.case.id}",
            f"arch={self._record.start.plan.arch}",
            f"mode={result.case.mode}",
            f"status={result.status.value}",
            f"reason={result.reason}",
            f"rc={attempt.rc if attempt else None}",
            f"duration_s={result.duration_s:.3f}",
            *(f"{kind}={why}" for kind, why in summaries.marks_of(result)),
            *([f"note={_CUT_NOTE} The logs are whole."] if self._share < 1 else []),
            "",
        ]
        if attempt is None:
            return parts.text(lines)
        lines.append("steps:")
        lines += (
            f"  {step.stage.value}: duration_s={step.duration_s:.3f} wait_s={step.wait_s:.3f} "
            f"npu_slot={int(bool(step.cards))} rc={step.rc} command={step.command}"
            for step in attempt.steps
        )
        if log := summaries.log_of(attempt, self._record):
            lines += ["", "logs:", f"  case_log: {directory}/{log}"]
        text = parts.text([*lines, ""])
        for step in attempt.steps:
            sizes = _FAILING_OUTPUT if step is attempt.failing_step else _OTHER_OUTPUT
            if output := self._output(attempt, step, sizes):
                log = f"  stage_log: {directory}/{attempt.files.stage_log(step.stage)}"
                text += f"{parts.text([log])}\n{output}\n"
        return text

    def _output(self, attempt: Attempt, step: Step, sizes: tuple[int, int]) -> str:
        head, tail = (int(size * self._share) for size in sizes)
        return str(escape(step_output(self._record, attempt, step, head, tail)))
