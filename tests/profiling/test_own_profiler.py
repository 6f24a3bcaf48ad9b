import pytest

from presmoke.model.case import Command
from presmoke.profiling.own_profiler import starts_profiler
from tests.profiling.builders import write


@pytest.mark.parametrize(
    ("script", "files", "starts"),
    [
        ("msprof op ./demo", {}, True),
        ("msprof demo", {}, True),
        ('cd build && $CANN/bin/msprof --output="$PRESMOKE_PROFILE_DIR" ./demo', {}, True),
        ("python3 train.py", {"train.py": "with torch_npu.profiler.profile():"}, True),
        ("python3 go.py", {"go.py": 'run(["msprof", "op", "./demo"])'}, True),
        ("bash a.sh", {"a.sh": '. "$HERE/lib/b.sh"', "lib/b.sh": "msprof \\\n ./demo"}, True),
        ("./build/demo", {"demo.asc": "aclprofStart(config);"}, True),
        ("./demo # or msprof op ./demo", {"README.md": "msprof op ./demo"}, False),
        ("echo 'try msprof op ./demo'; ./demo", {"other.py": "torch_npu.profiler"}, False),
        ("bash a.sh", {"a.sh": "rm -rf msprof msprof.log; bash a.sh"}, False),
    ],
)
def test_a_profiler_is_seen_in_what_the_stage_runs(script, files, starts, tmp_path):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert starts_profiler(Command(("bash", "-c", script), script, str(tmp_path), 1)) == starts
