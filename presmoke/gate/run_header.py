"""The first line of a run's journal."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from presmoke import __version__
from presmoke.cloud.detect import describe_environment
from presmoke.gate.ordering import Ordering
from presmoke.model.case import Case, Timing
from presmoke.model.events import RunStarted
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.plan import Plan, PlannedCase, RunOptions
from presmoke.settings.table import OPTIONS, Settings
from presmoke.suite.select import Selected

# What changes how a case runs, so that a command to reproduce it must repeat it.
_REPEATED = ("cards", "timeout", "cpu_run_timeout", "build_timeout", "verify_timeout", "stages")


def run_started(
    settings: Settings,
    selected: Selected,
    ordering: Ordering,
    fingerprint: Fingerprint,
    program: Sequence[str],
    environ: Mapping[str, str],
) -> RunStarted:
    plan = Plan(
        arch=settings.arch,
        modes=settings.modes,
        cases=tuple(_planned(case, ordering.timings.get(case.key)) for case in ordering.cases),
        digest=selected.digest,
        suggestions=selected.suggestions,
    )
    environment = describe_environment(environ, ask_metadata=settings.cloud_metadata)
    price = settings.price_per_hour
    options = RunOptions(
        schedule=settings.schedule,
        schedule_file=str(ordering.schedule_file or ""),
        schedule_report=str(settings.schedule_report or ""),
        strict_schedule=settings.strict_schedule,
        jobs=str(settings.jobs or "auto"),
        make_jobs=str(settings.make_jobs or "auto"),
        cpu_run_slots=str(settings.cpu_run_slots or "auto"),
        timeout=settings.timeout,
        cpu_run_timeout=settings.cpu_run_timeout,
        retries=settings.retry_limit,
        repeat=settings.repeat,
        stages=settings.stages,
        werror=settings.werror,
        fail_on_flaky=settings.fail_on_flaky,
        dry_run=settings.dry_run or settings.suggestions_only,
        report_format=settings.report_format,
        price_per_hour=price.get(environment.instance_type or "")
        if isinstance(price, dict)
        else price,
        currency=settings.currency,
        selection=settings.selection_flags,
        reproduce=_reproduce(settings, program, environ),
    )
    return RunStarted(
        run_id=os.urandom(6).hex(),
        version=__version__,
        project_root=str(settings.project_root),
        commit=fingerprint.commit,
        plan=plan,
        shard=settings.shard,
        options=options,
        environment=environment,
        fingerprint=fingerprint,
    )


def _planned(case: Case, timing: Timing | None) -> PlannedCase:
    return PlannedCase(
        id=case.id,
        mode=case.mode,
        stem=case.stem,
        is_runner=case.is_runner,
        tags=case.tags,
        tests_cards=bool(case.cards) and case.skip_reason is None and not case.is_prerequisite,
        expected_s=round(timing.total, 3) if timing else None,
        expected_run_s=round(timing.run, 3) if timing else None,
    )


def _reproduce(
    settings: Settings, program: Sequence[str], environ: Mapping[str, str]
) -> tuple[str, ...]:
    """A command for the root of any checkout."""
    root = settings.project_root
    checkout = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    command = _portable(program, checkout, environ)
    if root != checkout:
        command += ["--project-root", str(root.relative_to(checkout))]
    command += ["--arch", settings.arch]
    for name in _REPEATED:
        if name in settings.sources:
            value = getattr(settings, name)
            command += [
                OPTIONS[name].flag,
                f"{value:g}" if isinstance(value, float) else str(value),
            ]
    return (*command, "--werror") if settings.werror else tuple(command)


def _portable(program: Sequence[str], checkout: Path, environ: Mapping[str, str]) -> list[str]:
    """The program without this machine's paths, unless only they start it for a user here."""
    script = Path(program[-1])
    if script.suffix == ".py" and script.is_relative_to(checkout):
        return [*program[:-1], str(script.relative_to(checkout))]
    is_installed = shutil.which("presmoke", path=environ.get("PATH"))
    return ["presmoke"] if is_installed or environ.get("CI") else list(program)
