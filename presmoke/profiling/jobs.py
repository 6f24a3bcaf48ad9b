"""Analyse a profile as one job, or a run directory as one job per case."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from presmoke.profiling.analysis import Analysis, ProfiledJob, analyse_job
from presmoke.profiling.discover import discover
from presmoke.profiling.formats import read_json
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.output import PAGE, SUMMARY, new_output_directory, publishing, withdraw
from presmoke.profiling.page import page_templates, render_page
from presmoke.profiling.records import Mode
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line


def analyse(source: Path, out: Path | None, mode: Mode) -> tuple[Analysis, Path | None]:
    """The result and where it was written. An input without a profile gets no new directory."""
    try:
        if not source.exists():
            raise PresmokeError(f"{source}: no such directory or file")
        if not source.is_dir() and source.suffix.lower() not in (".csv", ".db"):
            raise PresmokeError(f"{source}: not a directory, a CSV file or a database")
        jobs = _find_jobs(source)
        if not jobs and out is None:
            return _nothing_found(source), None
        out = out or new_output_directory(source)
        for profile in [job.root for job in jobs] or [source]:
            if out.resolve().is_relative_to(profile.resolve()):
                raise PresmokeError(f"{out}: lies in the profile {profile}; choose another --out")
        return _analyse_into(out, source, jobs, mode), out
    except OSError as error:
        raise PresmokeError(f"{error.filename or out}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise PresmokeError(f"{out}: cannot write a database: {error}") from None


def _find_jobs(source: Path) -> list[ProfiledJob]:
    if not (source / "events.jsonl").is_file():
        job = _job(source.resolve().name, source, ReadingNotes())
        return [job] if job else []
    attempts = defaultdict(list)
    for path in sorted(source.glob("*/results/profiles/*")):
        if path.is_dir() and any(path.iterdir()):
            attempts[path.name].append(path)
    jobs = []
    for name, paths in sorted(attempts.items()):
        notes = ReadingNotes()
        last = max(paths, key=lambda p: (p.parts[-4].startswith("retry_"), p.stat().st_mtime))
        if len(paths) > 1:
            notes.remarks.append(
                one_line(f"Of {len(paths)} attempts this is the last, in {last.parts[-4]}.")
            )
        if job := _job(name, last, notes):
            jobs.append(job)
    return jobs


def _job(name: str, root: Path, notes: ReadingNotes) -> ProfiledJob | None:
    # Layouts are told by their names, which `.` hides.
    root = root.resolve() if root.name in ("", "..") else root
    found = discover(root, notes)
    has_content = found.ranks or found.other_tables or notes.gaps
    return ProfiledJob(name, root, found, notes) if has_content else None


def _analyse_into(out: Path, source: Path, jobs: Sequence[ProfiledJob], mode: Mode) -> Analysis:
    earlier = _earlier_cases(out)
    with publishing(out) as draft:
        if len(jobs) == 1:
            analysis = analyse_job(jobs[0], mode, draft, meanwhile=page_templates)
        elif jobs:
            cases = [_analyse_into(out / job.name, job.root, [job], mode) for job in jobs]
            analysis = _combine(one_line(source.resolve().name), cases)
        else:
            analysis = _nothing_found(source)
        (draft / SUMMARY).write_bytes(msgspec.json.encode(analysis))
        (draft / PAGE).write_text(render_page(analysis), encoding="utf-8")
    for path in earlier:
        if all(case.name != path.name for case in analysis.cases):
            withdraw(path)
    return analysis


def _earlier_cases(out: Path) -> list[Path]:
    """The subdirectories that the analysis now in `out` wrote."""
    try:
        names = {case.name for case in read_json(out / SUMMARY, Analysis).cases}
    except PresmokeError:
        return []
    return [path for path in out.iterdir() if path.name in names and not path.is_symlink()]


def _combine(name: str, cases: Sequence[Analysis]) -> Analysis:
    findings = [replace(f, message=f"{c.name}: {f.message}") for c in cases for f in c.findings]
    operators = [replace(o, name=f"{c.name}: {o.name}") for c in cases for o in c.operators]
    kernels = [replace(k, name=f"{c.name}: {k.name}") for c in cases for k in c.kernels]
    return Analysis(
        findings=tuple(findings),
        kernels=tuple(sorted(kernels, key=lambda kernel: -kernel.total_us)),
        operators=tuple(sorted(operators, key=lambda operator: -operator.total_us)),
        warnings=tuple(f"{case.name}: {warning}" for case in cases for warning in case.warnings),
        complete=all(case.complete for case in cases),
        taken_on_host=all(case.taken_on_host for case in cases),
        name=name,
        cases=tuple(cases),
    )


def _nothing_found(source: Path) -> Analysis:
    warning = (
        f"{source}: no profile found; looked for directories that hold ASCEND_PROFILER_OUTPUT, "
        "PROF_* and OPPROF_* directories, op_summary and kernel_details files, and databases"
    )
    return Analysis(warnings=(one_line(warning),), complete=False, name=one_line(source.name))
