#!/usr/bin/env bash
# A case in asc-devkit's format: one script, called with clean, build, run and verify.
set -euo pipefail
cd "$(dirname "$0")"

# Such a case picks its own build directory. This one keeps it out of the source tree.
export BUILD_DIR="$PRESMOKE_STATE_DIR/$PRESMOKE_CASE/$PRESMOKE_MODE"

# Such a case skips itself by saying so in each stage.
command -v cc >/dev/null || { echo "SKIP: cc is not installed"; exit 0; }

case "$1" in
clean)
    rm -rf "$BUILD_DIR"
    ;;
build)
    mkdir -p "$BUILD_DIR"
    cc -O2 -I../../common prefix_sum.c -o "$BUILD_DIR/prefix_sum"
    ;;
run)
    "$BUILD_DIR/prefix_sum"
    ;;
verify)
    PYTHONPATH=../../common python3 -B verify.py
    ;;
*)
    echo "usage: run.sh clean|build|run|verify" >&2
    exit 2
    ;;
esac
