"""What the step in a kernel's trend is put down to, in a real repository."""

import re
import subprocess
from itertools import count

import pytest
from msgspec.structs import replace

from presmoke.model.events import KernelsReferenced
from presmoke.model.fingerprint import Files
from presmoke.model.profile import Kernel, ProfileSummary
from presmoke.record.history import History
from presmoke.record.kernel_references import kernel_references
from presmoke.report.kernel_charts import kernel_charts
from presmoke.report.templates import Templates
from tests.report.journals import Story

NUMBERS = count()


def git(root, *arguments):
    command = ["git", "-c", "user.name=ci", "-c", "user.email=ci@example.com", *arguments]
    return subprocess.check_output(command, cwd=root, text=True).strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The commits a, b, c and d in a line, and x on a branch from a."""
    root, commits = tmp_path_factory.mktemp("repository"), {}
    git(root, "init", "-q")
    for name, parent in ("a ", "xa", "ba", "cb", "dc"):
        if parent in commits:
            git(root, "checkout", "-q", commits[parent])
        git(root, "commit", "-q", "--allow-empty", "-m", name)
        commits[name] = git(root, "rev-parse", "HEAD")
    return root, commits


def steps_after(runs, root, commits, directory, larger_kernels=0):
    """A run is a commit's name, in capitals if it is slow, and with a + if it has edits."""
    history = History(directory / "history.db")
    larger = [Kernel(f"large{n}", "", 200, 2e5, 1000) for n in range(larger_kernels)]
    for run in runs.split():
        us = 150 if run.isupper() else 100
        analysis = ProfileSummary(kernels=(*larger, Kernel("mm", "", 200, 200 * us, us)))
        story = Story(
            directory / str(next(NUMBERS)), commit=commits[run[0].lower()], root=str(root)
        )
        record = story.case("train", analysis=analysis).load()
        if "+" in run:
            record.fingerprint = replace(record.fingerprint, files=Files(tracked={"mm.c": run}))
        history.add(record)
    ((key, reference),) = kernel_references(record, history, {}).items()
    record.events.append(KernelsReferenced(case=key.id, mode=key.mode, reference=reference))
    (chart,) = kernel_charts(record).values()
    page = Templates(None, print).render("page/kernels.html.j2", chart=chart)
    for name, commit in commits.items():
        page = page.replace(commit[:10], name)
    return re.findall(r"× ([^<]*?)\s*</span>", re.sub("</?code>", "", page))


@pytest.mark.parametrize(
    ("runs", "origin"),
    [
        ("a B C", "at b"),
        ("a B a B", "at b"),
        ("C a b D", "at c"),
        ("a D", "in a..d"),
        ("a X b C", "at c"),
        ("a b B+", "with uncommitted edits"),
        ("a A+ B", "at b"),
        ("a B+", "at b, or with uncommitted edits"),
        ("a a A", "between two runs of the same code"),
    ],
)
def test_a_step_names_only_what_may_have_caused_it(repository, tmp_path, runs, origin):
    assert steps_after(runs, *repository, tmp_path) == [origin]


def test_a_small_kernel_has_a_trend_too(repository, tmp_path):
    assert steps_after("a B", *repository, tmp_path, larger_kernels=20) == ["at b"]


def test_a_shallow_clone_names_a_range(repository, tmp_path):
    root, commits = repository
    git(tmp_path, "clone", "-q", "--depth=1", root.as_uri(), "clone")
    assert steps_after("a B a D", tmp_path / "clone", commits, tmp_path) == ["in a..b"]
