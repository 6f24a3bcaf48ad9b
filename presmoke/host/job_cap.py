"""Cap `make -j` and `cmake --build -j` in the stages.

A wrapper on PATH would be dropped by some login profiles. An exported bash function survives
them. Bash parses such functions at every start, so their common body waits in a variable.
"""

import shutil
from pathlib import Path

_CAP = r"""
local cap=${PRESMOKE_MAKE_JOBS:-1} args=() word jobs
[[ $tool == cmake && ${1-} != --build ]] && { args=("$@"); set --; }
while (($#)); do
  word=$1; shift
  if [[ $word =~ ^(-[iksw]*j|--jobs=?|--parallel=?)([0-9]*)$ ]]; then
    word=${BASH_REMATCH[1]%=} jobs=${BASH_REMATCH[2]}
    if [[ -z $jobs && ${1-} =~ ^[0-9]+$ ]]; then jobs=$1; shift; fi
    if [[ -z $jobs ]] || ((10#$jobs > cap)); then jobs=$cap; fi
    if [[ $word == --* ]]; then args+=("$word" "$jobs"); else args+=("$word$jobs"); fi
  else args+=("$word"); fi
done
command "$tool" ${args[@]+"${args[@]}"}
"""
_FUNCTION = '() { local tool=${FUNCNAME[0]}; eval "${PRESMOKE_CAP_JOBS:?}"; }'

JOB_CAP_FUNCTIONS = {
    "PRESMOKE_CAP_JOBS": _CAP,
    "BASH_FUNC_make%%": _FUNCTION,
    "BASH_FUNC_cmake%%": _FUNCTION,
}


def with_cmake_wrapper(path: str) -> str:
    """The PATH for `run.sh` cases: asc-devkit's define a cmake function that replaces ours."""
    return f"{Path(__file__).with_name('bin')}:{path}" if shutil.which("cmake", path=path) else path
