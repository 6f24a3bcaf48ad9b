"""`junit.xml`: one testcase per case and mode, with its final outcome."""

from collections.abc import Iterator

from markupsafe import escape

from presmoke.model.outcome import Status
from presmoke.record.evidence import explain_codes
from presmoke.record.run import Attempt, CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.report.causes import headlines_of
from presmoke.report.excerpts import step_output
from presmoke.report.text import one_line, printable, shorten

# Bytes of head and tail. Spelled out, a byte takes up to five, and a text must stay under 64 KB.
_FAILING_OUTPUT = (2500, 7000)
_OTHER_OUTPUT = (200, 400)
_MAX_LINE_CHARS = 700
_MAX_EARLIER_ATTEMPTS = 10


def junit_xml(record: RunRecord) -> Iterator[str]:
    """In pieces, since the logs of a large run would not fit in a tree."""
    causes = headlines_of(record)
    # A CI system that reads only this file must still see red.
    needs_an_error = record.verdict is Status.FAIL and not record.failures
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
    for mode in record.start.plan.modes:
        results = [result for result in record.results if result.case.mode == mode]
        yield _suite_opening(record, mode, results, errors=int(needs_an_error))
        yield from (_testcase(record, result, causes.get(result, "")) for result in results)
        if needs_an_error:
            yield _run_error(record)
            needs_an_error = False
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _suite_opening(record: RunRecord, mode: str, results: list[CaseResult], errors: int) -> str:
    statuses = [result.status for result in results]
    attributes = _attributes(
        name=f"presmoke.{record.start.plan.arch}.{mode}",
        tests=str(len(results) + errors),
        failures=str(statuses.count(Status.FAIL)),
        errors=str(errors),
        skipped=str(statuses.count(Status.SKIP)),
        time=f"{sum(result.duration_s for result in results):.3f}",
    )
    opening = f"  <testsuite{attributes}>\n"
    if notes := [
        _element("property", "", name="note", value=note) for note in summaries.notes(record)
    ]:
        opening += f"    <properties>\n{''.join(notes)}    </properties>\n"
    return opening


def _run_error(record: RunRecord) -> str:
    message = "; ".join(record.problems)
    error = _element("error", _text([message]), message=message, type="PresmokeError")
    attributes = _attributes(classname="presmoke", name="presmoke.run", time="0")
    return f"    <testcase{attributes}>\n{error}    </testcase>\n"


def _testcase(record: RunRecord, result: CaseResult, cause: str) -> str:
    path, bracket, matrix = result.case.id.partition("[")
    package, _, name = path.rpartition("/")
    attributes = _attributes(
        classname=package.replace("/", ".") or "presmoke",
        name=f"{name}{bracket}{matrix} [{result.case.mode}]",
        time=f"{result.duration_s:.3f}",
    )
    children = []
    if result.status is Status.SKIP:
        children.append(
            _element("skipped", _text([result.reason]), message=_message(result.reason))
        )
    else:
        children += [_failure(record, result, cause)] if result.status is Status.FAIL else []
        children += _earlier_failures(record, result)
    children.append(_element("system-out", _system_out(record, result)))
    return f"    <testcase{attributes}>\n{''.join(children)}    </testcase>\n"


def _failure(record: RunRecord, result: CaseResult, cause: str) -> str:
    about = [f"cause={cause}", f"blame={result.blame or 'unknown'}", f"evidence={result.evidence}"]
    about.append(f"reproduce={summaries.reproduce(record, result)}")
    details = _details(record, result.reason, result.deciding, about)
    message = _message(result.reason, result.deciding)
    return _element("failure", details, message=message, type="PresmokeFailure")


def _earlier_failures(record: RunRecord, result: CaseResult) -> Iterator[str]:
    """Under Surefire's names."""
    tag = "flakyFailure" if result.status is Status.PASS else "rerunFailure"
    earlier = [a for a in result.attempts if a is not result.deciding and a.went_wrong]
    for attempt in earlier[:_MAX_EARLIER_ATTEMPTS]:
        about = [f"cards={','.join(map(str, attempt.cards))}", f"log={attempt.files.log}"]
        trace = f"<stackTrace>{_details(record, attempt.reason, attempt, about)}</stackTrace>"
        yield _element(
            tag, trace, message=_message(attempt.reason, attempt), type="PresmokeFailure"
        )


def _message(reason: str, attempt: Attempt | None = None) -> str:
    reason = shorten(reason, _MAX_LINE_CHARS)
    return reason if attempt is None or attempt.rc is None else f"{reason} rc={attempt.rc}"


def _details(record: RunRecord, reason: str, attempt: Attempt | None, about: list[str]) -> str:
    if attempt is None:
        return _text([f"reason={reason}", *about, ""])
    step = attempt.steps[-1]
    lines = [f"reason={reason}", f"rc={step.rc}", f"failing_step={step.command}", *about]
    lines += [*explain_codes(attempt, record), "", ""]
    return _text(lines) + str(escape(step_output(record, attempt, step, *_FAILING_OUTPUT)))


def _system_out(record: RunRecord, result: CaseResult) -> str:
    attempt = result.deciding
    lines = [
        f"example={result.case.id}",
        f"arch={record.start.plan.arch}",
        f"mode={result.case.mode}",
        f"status={result.status.value}",
        f"reason={result.reason}",
        f"rc={attempt.rc if attempt else None}",
        f"duration_s={result.duration_s:.3f}",
        "",
    ]
    if attempt is None:
        return _text(lines)
    lines.append("steps:")
    lines += (
        f"  {step.stage.value}: duration_s={step.duration_s:.3f} wait_s={step.wait_s:.3f} "
        f"npu_slot={int(bool(step.cards))} rc={step.rc} command={step.command}"
        for step in attempt.steps
    )
    text = _text([*lines, "", "logs:", f"  case_log: {record.directory}/{attempt.files.log}", ""])
    for step in attempt.steps:
        sizes = _FAILING_OUTPUT if step is attempt.failing_step else _OTHER_OUTPUT
        if output := step_output(record, attempt, step, *sizes):
            log = f"  stage_log: {record.directory}/{attempt.files.stage_log(step.stage)}"
            text += f"{_text([log])}\n{escape(output)}\n"
    return text


def _text(lines: list[str]) -> str:
    return str(escape(printable("\n".join([shorten(line, _MAX_LINE_CHARS) for line in lines]))))


def _attributes(**values: str) -> str:
    return "".join([f' {name}="{escape(one_line(value))}"' for name, value in values.items()])


def _element(tag: str, content: str, /, **attributes: str) -> str:
    """`content` is XML already."""
    return f"      <{tag}{_attributes(**attributes)}>{content}</{tag}>\n"
