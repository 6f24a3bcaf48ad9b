"""Analyse one job: read its ranks, write Huawei's output files, and judge the result."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.model.profile import Finding, LinkSpeed, ProfileSummary, RankTime
from presmoke.profiling import cluster_text, findings
from presmoke.profiling.advice import Advice, advise
from presmoke.profiling.cluster import ClusterProfile, load_cluster, name_absent_ranks
from presmoke.profiling.cluster_database import host_tables, write_cluster_database
from presmoke.profiling.discover import Found
from presmoke.profiling.groups import Group, Groups, find_groups, pipeline_stages
from presmoke.profiling.matrix import merge_matrix
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.parallel import collect_parallel
from presmoke.profiling.records import Mode
from presmoke.profiling.step_trace import step_rows
from presmoke.profiling.workers import running
from presmoke.util.text import one_line

FORMAT = 1


class Analysis(ProfileSummary, frozen=True):
    """The content of `findings.json`. That of a run with several profiles lists them in `cases`."""

    format: int = FORMAT
    name: str = ""
    notes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    groups: tuple[Group, ...] = ()
    rank_times: tuple[RankTime, ...] = ()
    links: tuple[LinkSpeed, ...] = ()
    advice: Advice | None = None
    cases: tuple["Analysis", ...] = ()

    @property
    def overlap(self) -> float | None:
        """The share of all communication that ran beside computation."""
        communication = sum(each.communication_us for each in self.rank_times)
        overlapped = sum(each.overlapped_us for each in self.rank_times)
        return overlapped / communication if communication else None


class ProfiledJob(Struct, frozen=True):
    name: str
    root: Path
    found: Found
    notes: ReadingNotes


def analyse_job(
    job: ProfiledJob, mode: Mode, out: Path, meanwhile: Callable[[], object]
) -> Analysis:
    """`out` is an empty directory. `meanwhile` is called while its large files are written."""
    found, notes = job.found, job.notes
    with tempfile.TemporaryDirectory(prefix="spool-", dir=out) as scratch:
        cluster = load_cluster(found, mode, Path(scratch), notes)
        name_absent_ranks(cluster, {*found.ranks, *(d.info.rank_id for d in found.devices)}, notes)
        groups = find_groups(cluster.ranks, cluster.declared)
        stages = pipeline_stages(groups)
        write = partial(
            _write_cluster, out / "cluster_analysis_output", found, cluster, groups, stages
        )
        with running([write], len(cluster.ranks)) as written:
            times = findings.rank_times(cluster.ranks)
            noticed = list(findings.slow_ranks(cluster, times))
            kernels = sorted(cluster.kernels.kernels, key=lambda kernel: -kernel.total_us)
            slow_cards = list(findings.slow_cards(kernels))
            meanwhile()
            links, more_notes = next(written)
    notes.update(more_notes)
    advice, tuning = _parallel_advice(job, out)

    if cluster.taken_on_host:
        notes.remarks.append("Timings were taken on the host, not on an NPU: links are not judged.")
        kernels = [replace(kernel, method="host") for kernel in kernels]
    else:
        noticed += [*findings.slow_links(links), *findings.low_overlap(times, stages), *slow_cards]
    if not cluster.has_communication and not advice and not notes.gaps:
        notes.remarks.append(
            "The profile has no communication data: the job used one card, was profiled at "
            "Level0, or has not been through msprof --analyze=on."
        )
    return Analysis(
        findings=tuple(replace(each, message=one_line(each.message)) for each in noticed + tuning),
        operators=cluster.kernels.operators.top() or cluster.communication_ops.top(),
        kernels=tuple(kernels),
        warnings=tuple(map(one_line, notes.gaps + notes.warnings)),
        complete=not notes.gaps,
        taken_on_host=cluster.taken_on_host,
        name=one_line(job.name),
        notes=tuple(notes.remarks),
        ranks=tuple(profile.rank for profile in cluster.ranks),
        groups=tuple(groups.values()),
        rank_times=times,
        links=links,
        advice=advice,
    )


def _write_cluster(
    out: Path, found: Found, cluster: ClusterProfile, groups: Groups, stages: list[tuple[int, ...]]
) -> tuple[tuple[LinkSpeed, ...], ReadingNotes]:
    """Returns the speeds of the links, which is all that the findings need of the matrix."""
    notes = ReadingNotes()
    if not cluster.ranks:
        return (), notes
    out.mkdir()
    steps = step_rows(cluster, stages)
    cluster_text.write_groups(out / "communication_group.json", groups)
    cluster_text.write_times(out / "cluster_communication.json", cluster.ranks, groups)
    cluster_text.write_steps(out / "cluster_step_trace_time.csv", steps)
    matrix = merge_matrix(cluster.ranks, groups, notes)
    cluster_text.write_matrix(out / "cluster_communication_matrix.json", matrix, groups)
    if any(profile.from_database for profile in cluster.ranks):
        hosts = host_tables(found.ranks, notes)
        write_cluster_database(out / "cluster_analysis.db", cluster, groups, matrix, steps, hosts)
    return findings.link_speeds(matrix), notes


def _parallel_advice(job: ProfiledJob, out: Path) -> tuple[Advice | None, list[Finding]]:
    data = collect_parallel(job.root, job.found.devices, out / "sqlite", job.notes)
    if data is None:
        return None, []
    advice, tuning = advise(data)
    (out / "query").mkdir()
    (out / "query/cluster_parallel_suggestion_-1_-1_-1.json").write_bytes(
        msgspec.json.encode(advice)
    )
    return advice, tuning
