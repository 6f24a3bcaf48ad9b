"""Put the selected cases in the order in which they are built."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from presmoke.model.case import Case, CaseKey, Timing
from presmoke.record.history import History
from presmoke.schedule import order
from presmoke.settings.table import Settings
from presmoke.suite.schedule_file import export_schedule, order_by_file, schedule_path
from presmoke.suite.select import Selected
from presmoke.suite.shards import lopsided_warning
from presmoke.util.errors import PresmokeError


class Ordering(NamedTuple):
    cases: list[Case]
    urgency: Mapping[CaseKey, float]
    timings: Mapping[CaseKey, Timing]
    """Only those that were measured."""
    schedule_file: Path | None
    warnings: list[str]


def order_cases(
    settings: Settings, selected: Selected, capacity: order.Capacity, virtual: bool, hosts: int = 1
) -> Ordering:
    warnings: list[str] = []
    known = _known_timings(settings, virtual, warnings)
    if warning := lopsided_warning(selected.cases, hosts, known, "host"):
        warnings.append(warning)
    file = schedule_path(settings)
    cases = order_by_file(selected, file, settings) if file else list(selected.cases)
    declared = {case.key: Timing(run=case.estimate_s) for case in cases if case.estimate_s}
    estimates = {**declared, **known}
    timings = order.fill_in(cases, estimates)
    runnable = [case for case in cases if case.skip_reason is None]
    knows_most = 2 * sum(case.key in estimates for case in runnable) > len(runnable)
    # Naming a file means using it, as it did when `fixed` was the default.
    names_a_file = "schedule_file" in settings.sources and "schedule" not in settings.sources

    urgency = {}
    if settings.schedule == "auto" and not names_a_file:
        if timings and (knows_most or file is None):
            cases, file = order.order_by_timings(cases, timings, capacity), None
            suspects = _likely_failures(settings, runnable, timings, virtual)
            first = order.affordable(suspects, cases, timings, capacity) if suspects else set()
            cases.sort(key=lambda case: case.key not in first)
            urgency = order.card_priorities(cases, timings, first)
        elif file is None:
            # Without timings, no order among chains of one length is known to be better.
            first = set(_likely_failures(settings, runnable, {}, virtual))
            cases = order.prerequisites_first(sorted(cases, key=lambda case: case.key not in first))
    if timings and settings.schedule_frontload_count:
        longest = sorted(cases, key=lambda case: -timings[case.key].build)
        front = {case.key: case for case in longest[: settings.schedule_frontload_count]}
        cases = [*front.values(), *(case for case in cases if case.key not in front)]
    if settings.export_schedule is not None:
        export_schedule(cases, settings.export_schedule)
    return Ordering(cases, urgency, known, file, warnings)


def needed_alone(settings: Settings, virtual: bool) -> set[CaseKey]:
    """The cases that recent runs show to need a card to themselves."""
    with suppress(PresmokeError):  # They are then found out again.
        if settings.npu_slots > 1:
            return History(settings.history_path).needed_alone(settings.arch, virtual)
    return set()


def _known_timings(settings: Settings, virtual: bool, warnings: list[str]) -> dict[CaseKey, Timing]:
    """Timings only make a run faster, so trouble with them never stops one."""
    history = History(settings.history_path)
    timings: dict[CaseKey, Timing] = {}
    if settings.schedule_report is not None:
        from presmoke.record.timing_reports import read_timings

        try:
            timings = read_timings(settings.schedule_report, settings.arch, virtual)
            if not timings:
                kind = "virtual" if virtual else "real"
                warnings.append(
                    f"{settings.schedule_report}: no timings for {settings.arch} on {kind} cards"
                )
            history.seed(settings.arch, virtual, timings)
        except PresmokeError as error:
            warnings.append(str(error))
    try:
        timings.update(history.timings(settings.arch, virtual))
    except PresmokeError as error:
        warnings.append(str(error))
    return timings


def _likely_failures(
    settings: Settings, cases: Sequence[Case], timings: Mapping[CaseKey, Timing], virtual: bool
) -> list[CaseKey]:
    """Those that failed last time, and then those whose own files changed; the quickest first."""
    failed: set[CaseKey] = set()
    changed: set[CaseKey] = set()
    with suppress(PresmokeError):  # The order is only a help, and other steps name the trouble.
        commit, failed = History(settings.history_path).last_results(settings.arch, virtual)
        if ref := settings.against or settings.changed_since or commit:
            from presmoke.suite.changes import cases_with_own_changes

            changed = cases_with_own_changes(cases, settings.project_root, ref)
    keys = (case.key for case in cases if case.key in failed or case.key in changed)
    return sorted(keys, key=lambda key: (key not in failed, timings.get(key, Timing()).total))


def order_without_a_host(settings: Settings, selected: Selected) -> Ordering:
    """For `list` and dry runs, which ask no card anything."""
    import glob
    import shutil

    from presmoke.host.cpus import choose_slots, usable_cpus

    device_files = glob.glob(settings.card_dev_glob)
    choice = settings.cards
    if not (choice and choice.size) and not device_files and not shutil.which("npu-smi"):
        choice = settings.fallback_cards
    count = (choice.size if choice else 0) or len(device_files) or 1
    capacity = order.Capacity(choose_slots(settings, count, usable_cpus()).builds, count)
    return order_cases(settings, selected, capacity, virtual=bool(choice and choice.virtual))
