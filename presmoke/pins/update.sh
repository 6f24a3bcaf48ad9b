#!/usr/bin/env bash
# Writes the pins in this directory from pyproject.toml and the .in files. Needs uv (or $UV).
# Versions stay as they are where they can; arguments such as --upgrade go to `uv pip compile`.
set -euo pipefail
cd "$(dirname "$0")"
project=../../pyproject.toml

# "fewest" prefers one version for every Python, which the wheelhouse recipe relies on.
compile() {
    "${UV:-uv}" pip compile --universal --python-version 3.10 --fork-strategy fewest \
        --quiet --no-header --no-annotate "$@"
}

# One resolution fixes every version, so the tests run on what users get.
compile "$project" --all-extras build.in dev.in --constraint constraints.in \
    --output-file dev.txt "$@"
compile build.in --constraint dev.txt >build.txt
compile "$project" --constraint dev.txt >runtime.txt
for extra in upload otlp cluster; do
    compile "$project" --extra "$extra" --constraint dev.txt | grep -vxFf runtime.txt >"$extra.txt"
done
