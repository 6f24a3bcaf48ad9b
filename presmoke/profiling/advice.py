"""Tuning advice for each parallel mode, by msprof's thresholds."""

from collections.abc import Callable
from statistics import fmean

from msgspec import Struct

from presmoke.model.profile import Finding
from presmoke.profiling.parallel import Iteration, ParallelData

EXPOSED_GRADIENTS = 0.4
GAPS_BETWEEN_GRADIENTS = 0.3
EXPOSED_COMMUNICATION = 0.1
STAGE_TIME_SPREAD = 0.2

Measure = Callable[[Iteration], float | None]


class Advice(Struct, frozen=True):
    """`suggestion` repeats the findings or says that all is well. Scant data leaves it empty."""

    parallel_mode: str
    suggestion: tuple[str, ...]


def advise(data: ParallelData) -> tuple[Advice, list[Finding]]:
    judge, all_well = {
        "data_parallel": (_judge_data, "The gradient segmentation is optimal."),
        "model_parallel": (_judge_model, "The operator tiling is optimal."),
        "pipeline_parallel": (
            _judge_pipeline,
            "The operator tiling and stage division are optimal.",
        ),
    }[data.mode]
    findings = judge(data)
    if findings is None:
        return Advice(data.mode, ()), []
    return Advice(data.mode, tuple(each.message for each in findings) or (all_well,)), findings


def _judge_data(data: ParallelData) -> list[Finding] | None:
    if all(each.op_count == 1 for some in data.iterations.values() for each in some):
        message = (
            "Gradients are not segmented: each iteration has one communication op. "
            "Split it, so that communication overlaps the backward pass."
        )
        return [Finding("gradient_segmentation", message)]
    exposed = _mean_share(data, lambda i: i.exposed, lambda i: i.communication)
    gaps = _mean_share(data, lambda i: i.between_ops, lambda i: i.between_ops + i.communication)
    if exposed is None or gaps is None:
        return None
    if exposed <= EXPOSED_GRADIENTS and gaps <= GAPS_BETWEEN_GRADIENTS:
        return []
    message = (
        f"Bad gradient segmentation: {exposed:.1%} of communication overlaps no computation "
        f"(limit {EXPOSED_GRADIENTS:.0%}), and gaps between ops take {gaps:.1%} of its span "
        f"(limit {GAPS_BETWEEN_GRADIENTS:.0%}). Move the all-reduce fusion points."
    )
    return [Finding("gradient_segmentation", message)]


def _judge_model(data: ParallelData) -> list[Finding] | None:
    exposed = _mean_share(data, lambda i: i.exposed, _busy)
    return None if exposed is None else _judge_tiling(data, exposed)


def _judge_tiling(data: ParallelData, exposed: float) -> list[Finding]:
    if exposed <= EXPOSED_COMMUNICATION:
        return []
    remedy = "Shard the operators so that fewer tensors are redistributed."
    if data.strategies[0].paralleltype == "auto_parallel":
        remedy = "Shard the costliest operators yourself instead of leaving them to auto_parallel."
    message = (
        f"Bad operator tiling: communication that overlaps no computation takes {exposed:.0%} "
        f"of the busy time (limit {EXPOSED_COMMUNICATION:.0%}). {remedy}"
    )
    return [Finding("operator_tiling", message)]


def _judge_pipeline(data: ParallelData) -> list[Finding] | None:
    otherwise = _mean_share(data, lambda i: i.exposed_otherwise, _busy)
    receiving = _mean_share(data, lambda i: i.exposed_receiving, _busy)
    if otherwise is None or receiving is None:
        return None
    stage_times = [
        sum(each.step - each.exposed for each in some if each.step is not None)
        for some in data.iterations.values()
        if any(each.step is not None for each in some)
    ]
    mean = fmean(stage_times or [0])
    spread = max(abs(time / mean - 1) for time in stage_times) if mean else 0.0
    findings = _judge_tiling(data, otherwise)
    # Rounded, so that a stage exactly on the bound passes.
    if receiving > EXPOSED_COMMUNICATION or round(spread, 9) > STAGE_TIME_SPREAD:
        message = (
            f"Bad stage division: waiting to receive takes {receiving:.1%} of the busy time "
            f"(limit {EXPOSED_COMMUNICATION:.0%}), and stage times lie up to {spread:.1%} from "
            f"their mean (limit {STAGE_TIME_SPREAD:.0%}). Move layers between the stages."
        )
        findings.append(Finding("stage_division", message))
    return findings


def _busy(iteration: Iteration) -> float | None:
    return None if iteration.computation is None else iteration.exposed + iteration.computation


def _mean_share(data: ParallelData, part: Measure, whole: Measure) -> float | None:
    """The share on each rank, over the iterations that have both figures, averaged over ranks."""
    shares = []
    for iterations in data.iterations.values():
        pairs = [(part(each), whole(each)) for each in iterations]
        known = [(top, bottom) for top, bottom in pairs if top is not None and bottom is not None]
        if total := sum(bottom for _, bottom in known):
            shares.append(sum(top for top, _ in known) / total)
    return fmean(shares) if shares else None
