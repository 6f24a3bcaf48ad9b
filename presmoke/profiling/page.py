"""The findings page: one HTML file that needs nothing else."""

import math
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from presmoke.model.profile import LinkSpeed
from presmoke.profiling.analysis import Analysis
from presmoke.profiling.console import duration, headline, top_kernels
from presmoke.profiling.notes import rank_ranges
from presmoke.util.bundle import bundled

if TYPE_CHECKING:
    import jinja2

MAX_CELLS_A_SIDE = 64
MAX_ROWS = 64
SHADES = 6


class Cell(Struct, frozen=True):
    """It shows the slowest of the `links` between two blocks of ranks."""

    row: int
    column: int
    link: LinkSpeed
    links: int
    shade: int
    slow: bool


class HeatMap(Struct, frozen=True):
    """`labels` has the first rank of each block."""

    labels: list[int]
    ranks_per_cell: int
    fastest: float
    cells: list[Cell]


def heat_map(analysis: Analysis) -> HeatMap | None:
    if not analysis.links:
        return None
    ranks = sorted({rank for link in analysis.links for rank in (link.source, link.target)})
    per_cell = math.ceil(len(ranks) / MAX_CELLS_A_SIDE)
    block = {rank: index // per_cell for index, rank in enumerate(ranks)}
    slow = {finding.ranks for finding in analysis.findings if finding.kind == "slow_link"}
    blocks = defaultdict(list)
    for link in analysis.links:
        blocks[block[link.source], block[link.target]].append(link)
    fastest = max(link.gb_s for link in analysis.links) or 1.0
    cells = []
    for (row, column), links in blocks.items():
        flagged = [link for link in links if (link.source, link.target) in slow]
        shown = min(flagged or links, key=lambda link: link.gb_s)
        shade = int(min(SHADES - 1, shown.gb_s / fastest * SHADES))
        cells.append(Cell(row, column, shown, len(links), shade, bool(flagged)))
    return HeatMap(ranks[::per_cell], per_cell, fastest, cells)


@cache
def page_templates() -> "jinja2.Environment":
    """Load the page's templates, which takes as long as reading ten ranks."""
    import jinja2

    from presmoke.util.jinja import make_environment

    environment = make_environment(jinja2.FileSystemLoader(bundled("templates") / "profile"))
    environment.filters.update(microseconds=duration, headline=headline, ranges=rank_ranges)
    for name in environment.list_templates(["html"]):
        environment.get_template(name)
    return environment


def render_page(analysis: Analysis) -> str:
    flagged = {f.ranks[0] for f in analysis.findings if f.kind in ("slow_rank", "low_overlap")}
    shown = sorted(analysis.rank_times, key=lambda each: each.rank not in flagged)[:MAX_ROWS]
    return (
        page_templates()
        .get_template("findings.html")
        .render(
            analysis=analysis,
            heat=heat_map(analysis),
            kernels=top_kernels(analysis, MAX_ROWS),
            shades=SHADES,
            flagged=flagged,
            rank_times=sorted(shown, key=lambda each: each.rank),
            groups=sorted(analysis.groups, key=lambda g: (-len(g.ranks), g.ranks))[:MAX_ROWS],
        )
    )
