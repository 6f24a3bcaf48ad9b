"""Cap `make -j` and `cmake --build -j` in the stages.

A wrapper on PATH would be dropped by some login profiles. An exported bash function survives
them. Bash parses each of these at every start, so they are kept short.
"""

_CAP = r"""() {
local cap=${PRESMOKE_MAKE_JOBS:-1} tool=$1 args=() word jobs; shift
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
}"""

JOB_CAP_FUNCTIONS = {
    "BASH_FUNC_presmoke_cap_jobs%%": _CAP,
    "BASH_FUNC_make%%": '() { presmoke_cap_jobs make "$@"; }',
    "BASH_FUNC_cmake%%": (
        '() { if [[ ${1-} == --build ]]; then presmoke_cap_jobs cmake "$@"; '
        'else command cmake "$@"; fi; }'
    ),
}
