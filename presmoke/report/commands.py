"""The command lines that a report offers for a failure."""

import shlex
from collections.abc import Sequence

from presmoke.model.outcome import Reason
from presmoke.model.plan import PlannedCase
from presmoke.record.run import CaseResult, RunRecord

_FIRST_FLAGS = ("--project-root", "--config", "--arch")
"""One of these follows the program in a run's stored command."""


def reproduce(record: RunRecord, result: CaseResult) -> str:
    """The command that runs this case alone."""
    command, case = record.start.options.reproduce, _selectable(record, result)
    if case.node_id:
        return shlex.join([*command, case.node_id])
    return shlex.join([*command, "--modes", case.mode, *_option("--exact-filter", case.id)])


def exec_command(record: RunRecord, result: CaseResult) -> str:
    """The command that leases cards for working on this case by hand, or under a debugger."""
    command, case = list(record.start.options.reproduce), _selectable(record, result)
    if case.node_id:
        return shlex.join(_exec_of_pytest(command, result))
    end = next((n for n, word in enumerate(command) if word in _FIRST_FLAGS), len(command))
    only = ["--modes", case.mode, *_option("--case", case.id)]
    return shlex.join([*command[:end], "exec", *command[end:], *only])


def _exec_of_pytest(session: Sequence[str], result: CaseResult) -> list[str]:
    """Without `--npu`, so that the test runs in pytest's own process and `--pdb` works."""
    python = [] if session[0] == "pytest" else [session[0], "-m"]
    size = len(result.deciding.cards) if result.deciding else 1
    flags = ["-n", str(size)] if size > 1 else []
    for word, following in zip(session, [*session[1:], ""], strict=True):
        name, _, value = word.partition("=")
        flags += ["--cards", value or following] if name == "--npu-cards" else []
    return [*python, "presmoke", "exec", *flags, "--", *python, "pytest", result.case.node_id]


def _selectable(record: RunRecord, result: CaseResult) -> PlannedCase:
    """The case, or for a set-up, which never runs by itself, a case that needs it."""
    if not result.case.is_setup:
        return result.case
    reasons = {
        Reason.PREREQUISITE_FAILED.text(name) for name in (result.case.id, result.case.label)
    }
    needing = (r.case for r in record.results if r.reason in reasons and not r.case.is_setup)
    return next(needing, result.case)


def _option(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
