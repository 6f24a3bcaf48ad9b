"""A killed stage's own segments of /dev/shm are removed, and any others that it had are named."""

import sys
import uuid
from pathlib import Path

import pytest

from tests.support.project import wait_until

MAPS = """
import mmap, os, sys, time
ending, *paths = sys.argv[1:]
maps = []
for path in paths:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
    os.ftruncate(descriptor, 4096)
    maps.append(mmap.mmap(descriptor, 4096))
if ending == "dies":
    time.sleep(1.5)
    os.kill(os.getpid(), 9)
time.sleep(300 if ending == "hangs" else 0)
"""


@pytest.fixture
def segments():
    names = ("own", "old", "shared", "foreign", "died", "result")
    paths = {name: Path(f"/dev/shm/presmoke-test-{uuid.uuid4().hex}-{name}") for name in names}
    yield paths
    for path in paths.values():
        path.unlink(missing_ok=True)


def test_only_what_a_killed_stage_made_and_nobody_uses_is_removed(project, segments):
    own, old, shared, foreign, died, result = segments.values()
    maps = f"{sys.executable} {project.write('maps.py', MAPS)}"
    project.case("hangs", run=f"{maps} hangs {own} {old} {shared}", timeout=2)
    project.case("dies", run=f"{maps} dies {died}")
    project.case("passes", run=f"{maps} exits {result}")
    old.touch()
    run = project.start(retries=0, cards="virtual:3")
    wait_until(shared.exists)
    foreign.touch()
    with shared.open():
        run.wait().assert_all_agree(1)
    assert [path for path in segments.values() if not path.exists()] == [own, died]
    warning = next(warning for warning in run.report.warnings if warning.startswith("hangs"))
    assert str(old) in warning and str(shared) in warning and str(foreign) not in warning
    assert f"[SHM] removed {own}" in run.read(run["hangs"].log_file)
