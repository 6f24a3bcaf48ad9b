"""The picture of a case's kernels in `report.html`."""

import re

from presmoke.model.events import KernelsReferenced
from presmoke.model.profile import Kernel, ProfileSummary
from presmoke.record.fold import load_run
from presmoke.record.history import History
from presmoke.record.journal import encode_json
from presmoke.record.kernel_references import kernel_references
from presmoke.record.kernel_timings import timings_of
from presmoke.report.kernel_charts import kernel_charts
from presmoke.report.templates import Templates
from tests.report.journals import Story


def run_of(directory, commit, method="level1", **medians):
    kernels = tuple(
        Kernel(f"{name}<half>", "64,64", 200, 200 * us, us, bound="mte2", method=method)
        for name, us in medians.items()
    )
    story = Story(directory / commit, commit=commit)
    return load_run(story.case("train", analysis=ProfileSummary(kernels=kernels)).write())


def picture(record, history, baseline):
    (result,) = baseline.results
    baselines = {result.case.key: timings_of(baseline, result.deciding)}
    for key, reference in kernel_references(record, history, baselines).items():
        event = KernelsReferenced(
            time=record.ended, case=key.id, mode=key.mode, reference=reference
        )
        with (record.directory / "events.jsonl").open("ab") as journal:
            journal.write(encode_json(event) + b"\n")
    (chart,) = kernel_charts(load_run(record.directory)).values()
    return Templates(None, print).render("page/kernels.html.j2", chart=chart)


def test_kernels_are_drawn_against_the_baseline_and_a_step_names_its_commit(tmp_path):
    history = History(tmp_path / "history.db")
    for commit, us in (("a1", 100), ("b2", 101), ("c3", 150), ("d4", 149)):
        history.add(run_of(tmp_path, commit, mm=us, add=900))
    history.add(run_of(tmp_path, "e5", method="msprof op", mm=900))
    baseline = run_of(tmp_path, "f6", mm=100, add=900, cast=3)
    page = picture(run_of(tmp_path, "g7", mm=150, add=901), history, baseline)

    *_, slower, steady = page.split("<tr>")
    assert "mm&lt;half&gt;" in slower and "1.50× slower" in slower and "mte2" in slower
    assert re.findall("in <code>(.*?)<", page) == ["b2..c3"] and "over 5 runs" in slower
    assert "1.00×<" in steady and "vanished: cast&lt;half&gt; [64,64]" in page


def test_a_baseline_that_cannot_be_compared_is_said_to_be_so(tmp_path):
    baseline = run_of(tmp_path, "a1", method="level0", mm=100)
    page = picture(run_of(tmp_path, "b2", mm=900), History(tmp_path / "none.db"), baseline)
    assert "Kernels not compared: another way of profiling" in page and "×" not in page
