"""The cluster's step trace: a row per rank and step, and the maximum of each pipeline stage."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from presmoke.profiling.cluster import ClusterProfile
from presmoke.profiling.records import StepTime


class StepRow(Struct, frozen=True):
    """`owner` is a rank or the ranks of a stage. `position` is its DP, PP and TP index."""

    owner: int | tuple[int, ...]
    time: StepTime
    position: tuple[int | str, ...]

    def cells(self, stage_name: Callable[[tuple[int, ...]], str]) -> tuple[object, ...]:
        owner = self.owner
        kind, index = ("rank", owner) if isinstance(owner, int) else ("stage", stage_name(owner))
        return self.time.step, kind, index, *self.time[1:], *self.position


def step_rows(cluster: ClusterProfile, stages: Sequence[tuple[int, ...]]) -> list[StepRow]:
    shape = _shape(cluster.distributed_args, max((each.rank for each in cluster.ranks), default=0))
    stage_of = {rank: index for index, stage in enumerate(stages) for rank in stage}
    rows, by_stage = [], defaultdict(list)
    for profile in cluster.ranks:
        position = _position(profile.rank, *shape) if shape else ()
        for time in profile.steps:
            rows.append(StepRow(profile.rank, time, position))
            if profile.rank in stage_of:
                by_stage[stage_of[profile.rank], time.step].append(time[1:])
    for (index, step), times in by_stage.items():
        longest = StepTime(step, *map(max, zip(*times, strict=True)))
        rows.append(StepRow(stages[index], longest, ("NA",) * 3 if shape else ()))
    return rows


def _shape(arguments: Mapping[str, Any], highest_rank: int) -> tuple[int, int] | None:
    """The tensor and data parallel sizes, if the arguments describe this job."""
    names = ("tensor_model", "pipeline_model", "data", "context")
    sizes = [arguments.get(f"{name}_parallel_size", 1) for name in names]
    if not arguments or not all(isinstance(size, int) and size > 0 for size in sizes):
        return None
    tensor, pipeline, data, context = sizes
    world = tensor * pipeline * data * context
    fits = highest_rank < world == arguments.get("world_size", world)
    return (tensor, data * context) if fits else None


def _position(rank: int, tensor: int, data: int) -> tuple[int, int, int]:
    """Megatron's order: tensor parallel ranks are neighbours, pipeline stages are farthest."""
    return rank // tensor % data, rank // (tensor * data), rank % tensor
