"""The first line of a run's journal."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from presmoke import __version__
from presmoke.cloud.detect import describe_environment
from presmoke.cloud.url import is_url
from presmoke.model.events import RunStarted
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.plan import Plan, PlannedCase, RunOptions
from presmoke.run.under_test.fingerprint import take_fingerprint
from presmoke.settings.table import OPTIONS, Settings
from presmoke.util import git
from presmoke.util.interrupts import is_in_ci

if TYPE_CHECKING:
    from presmoke.run.ordering import Ordering
    from presmoke.suite.select import Selected

# What changes how a case runs, so that a command to reproduce it must repeat it.
_REPEATED = ("cards", "timeout", "cpu_run_timeout", "build_timeout", "verify_timeout", "stages")


def run_started(
    settings: Settings,
    selected: "Selected",
    ordering: "Ordering",
    fingerprint: Fingerprint,
    program: Sequence[str],
    environ: Mapping[str, str],
) -> RunStarted:
    plan = Plan(
        arch=settings.arch,
        modes=settings.modes,
        cases=tuple(
            PlannedCase.of(case, ordering.timings.get(case.key)) for case in ordering.cases
        ),
        digest=selected.digest,
        other_shards=_other_shards(settings, selected),
        suggestions=selected.suggestions,
    )
    start = _started(settings, plan, fingerprint, _reproduce(settings, program, environ), environ)
    schedule_file = str(ordering.schedule_file or "")
    return replace(start, options=replace(start.options, schedule_file=schedule_file))


def _other_shards(settings: Settings, selected: "Selected") -> dict[int, list[str]]:
    labels: dict[int, list[str]] = {}
    for key, index in sorted(selected.everything.items()):
        if settings.shard and index != settings.shard.index:
            labels.setdefault(index, []).append(key.label)
    return labels


def pytest_started(
    settings: Settings, reproduce: Sequence[str], environ: Mapping[str, str]
) -> RunStarted:
    """The header of a `pytest --npu` session, whose tests join the plan as they are collected."""
    plan = Plan(arch=settings.arch, modes=("npu",), cases=())
    start = _started(settings, plan, take_fingerprint(settings, (), None, {}), reproduce, environ)
    options = replace(
        start.options, is_pytest=True, repeat=1, stages="all", dry_run=False, selection=()
    )
    return replace(start, shard=None, options=options)


def _started(
    settings: Settings,
    plan: Plan,
    fingerprint: Fingerprint,
    reproduce: Sequence[str],
    environ: Mapping[str, str],
) -> RunStarted:
    environment = describe_environment(environ, ask_metadata=settings.cloud_metadata)
    price = settings.price_per_hour
    options = RunOptions(
        schedule=settings.schedule,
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
        reproduce=tuple(reproduce),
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


def _reproduce(
    settings: Settings, program: Sequence[str], environ: Mapping[str, str]
) -> tuple[str, ...]:
    """A command for the root of any checkout."""
    root = settings.project_root
    checkout = git.checkout_around(root) or root
    command = _portable(program, checkout, environ)
    if root != checkout:
        command += ["--project-root", str(root.relative_to(checkout))]
    if settings.config:
        command += ["--config", _from_checkout(settings.config, checkout)]
    command += ["--arch", settings.arch]
    for name in _REPEATED:
        if name in settings.sources:
            value = getattr(settings, name)
            command += [
                OPTIONS[name].flag,
                f"{value:g}" if isinstance(value, float) else str(value),
            ]
    if settings.profile:
        command.append("--profile")
    if settings.fail_on_slower:
        command += ["--fail-on-slower", "--baseline", _baseline(settings, checkout)]
    return (*command, "--werror") if settings.werror else tuple(command)


def _baseline(settings: Settings, checkout: Path) -> str:
    """As seen from the root of the checkout. A URL's query may hold a token."""
    if is_url(given := str(settings.baseline)):
        return given.partition("?")[0]
    start = Path.cwd() if settings.came_from_flag("baseline") else settings.project_root
    return _from_checkout(Path(os.path.abspath(start / given)), checkout)


def _from_checkout(path: Path, checkout: Path) -> str:
    return str(path.relative_to(checkout) if path.is_relative_to(checkout) else path)


def _portable(program: Sequence[str], checkout: Path, environ: Mapping[str, str]) -> list[str]:
    """The program without this machine's paths, unless only they start it for a user here."""
    script = Path(program[-1])
    if script.suffix == ".py" and script.is_relative_to(checkout):
        return [*program[:-1], str(script.relative_to(checkout))]
    is_installed = shutil.which("presmoke", path=environ.get("PATH"))
    return ["presmoke"] if is_installed or is_in_ci(environ) else list(program)
