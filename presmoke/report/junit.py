"""`junit.xml`: one testcase per case and mode, with its final outcome."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from presmoke.model.outcome import Status
from presmoke.record.evidence import explain_codes
from presmoke.record.run import Attempt, CaseResult, RunRecord
from presmoke.report import facts
from presmoke.report.excerpts import step_output
from presmoke.report.text import one_line, printable

# Bytes of head and tail. Spelled out, a byte takes up to four, and a text must stay under 64 KB.
_FAILING_OUTPUT = (3000, 9000)
_OTHER_OUTPUT = (200, 400)
_MAX_COMMAND_CHARS = 500


def junit_xml(record: RunRecord) -> bytes:
    root = Element("testsuites")
    for mode in record.start.plan.modes:
        results = [result for result in record.results if result.case.mode == mode]
        root.append(_suite(record, mode, results))
    if record.verdict is Status.FAIL and not record.failures:
        _add_run_error(record, root[0])
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _suite(record: RunRecord, mode: str, results: Sequence[CaseResult]) -> Element:
    statuses = [result.status for result in results]
    suite = Element(
        "testsuite",
        name=one_line(f"presmoke.{record.start.plan.arch}.{mode}"),
        tests=str(len(results)),
        failures=str(statuses.count(Status.FAIL)),
        errors="0",
        skipped=str(statuses.count(Status.SKIP)),
        time=f"{sum(result.duration_s for result in results):.3f}",
    )
    if notes := facts.notes(record):
        properties = SubElement(suite, "properties")
        for note in notes:
            SubElement(properties, "property", name="note", value=one_line(note))
    suite.extend([_testcase(record, result) for result in results])
    return suite


def _add_run_error(record: RunRecord, suite: Element) -> None:
    """A CI system that reads only this file must still see red."""
    testcase = SubElement(suite, "testcase", classname="presmoke", name="presmoke.run", time="0")
    message = one_line("; ".join(record.problems))
    SubElement(testcase, "error", message=message, type="PresmokeError").text = message
    suite.set("tests", str(int(suite.attrib["tests"]) + 1))
    suite.set("errors", "1")


def _testcase(record: RunRecord, result: CaseResult) -> Element:
    path, bracket, matrix = result.case.id.partition("[")
    package, _, name = path.rpartition("/")
    testcase = Element(
        "testcase",
        classname=one_line(package.replace("/", ".") or "presmoke"),
        name=one_line(f"{name}{bracket}{matrix} [{result.case.mode}]"),
        time=f"{result.duration_s:.3f}",
    )
    if result.status is Status.SKIP:
        SubElement(testcase, "skipped", message=one_line(result.reason)).text = one_line(
            result.reason
        )
    elif result.status is Status.FAIL:
        attempt = result.deciding
        failure = _failure(testcase, "failure", result.reason, attempt)
        about = [f"blame={result.blame or 'unknown'}", f"evidence={result.evidence[:2000]}"]
        about.append(f"reproduce={facts.reproduce(record, result)}")
        failure.text = _details(record, result.reason, attempt, about)
    for attempt in result.attempts if result.flaky else ():
        if attempt.went_wrong:
            flaky = _failure(testcase, "flakyFailure", attempt.reason, attempt)
            about = [f"cards={','.join(map(str, attempt.cards))}", f"log={attempt.files.log}"]
            SubElement(flaky, "stackTrace").text = _details(record, attempt.reason, attempt, about)
    SubElement(testcase, "system-out").text = _system_out(record, result)
    return testcase


def _failure(testcase: Element, tag: str, reason: str, attempt: Attempt | None) -> Element:
    message = reason if attempt is None or attempt.rc is None else f"{reason} rc={attempt.rc}"
    return SubElement(testcase, tag, message=one_line(message), type="PresmokeFailure")


def _details(record: RunRecord, reason: str, attempt: Attempt | None, about: list[str]) -> str:
    if attempt is None:
        return printable("\n".join([f"reason={reason}", *about, ""]))
    step = attempt.steps[-1]
    lines = [
        f"reason={reason}",
        f"rc={step.rc}",
        f"failing_step={step.command[:_MAX_COMMAND_CHARS]}",
    ]
    lines += [*about, *explain_codes(attempt, record), ""]
    return printable("\n".join(lines)) + "\n" + step_output(record, attempt, step, *_FAILING_OUTPUT)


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
    ]
    if attempt is None:
        return printable("\n".join([*lines, ""]))
    lines += ["", "steps:"]
    lines += (
        f"  {step.stage.value}: duration_s={step.duration_s:.3f} wait_s={step.wait_s:.3f} "
        f"npu_slot={int(bool(step.cards))} rc={step.rc} command={step.command[:_MAX_COMMAND_CHARS]}"
        for step in attempt.steps
    )
    lines += ["", "logs:", f"  case_log: {record.directory}/{attempt.files.log}"]
    for step in attempt.steps:
        sizes = _FAILING_OUTPUT if step is attempt.failing_step else _OTHER_OUTPUT
        if output := step_output(record, attempt, step, *sizes):
            lines += [
                f"  stage_log: {record.directory}/{attempt.files.stage_log(step.stage)}",
                output,
            ]
    return printable("\n".join([*lines, ""]))
