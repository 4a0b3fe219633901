#!/usr/bin/env bash
# Runs the operators' tests on the "oldest" or the "newest" versions of the dependencies.
# On its way to the oldest, the environment has Colab's versions, which share their torch, and is tested so.
# The environment is temporary, because a CUDA build of torch makes it 5 GB.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
bin=$scratch/venv/bin
# Only the few modules that the tests import are compiled to bytecode, on first use.
unset PYTHONDONTWRITEBYTECODE
# Compiled kernels go into the temporary folder, where they cannot replace those of .venv's numba.
export NUMBA_CACHE_DIR=$scratch/numba OMP_WAIT_POLICY=passive

if [ "$1" = oldest ]; then
    bash tests/install/colab.sh "$bin"
fi

"$bin/python" tests/install/requirements.py "$1" > "$scratch/requirements.txt"
"$bin/pip" install --quiet --no-compile --requirement "$scratch/requirements.txt"
"$bin/pip" freeze | grep -iE '^(torch|numba|llvmlite|numpy)=='

"$bin/pytest" --numprocesses 2 --dist loadfile -p no:cacheprovider -m "not slow" \
    tests/contract tests/ops tests/dispatch tests/cpu tests/test_torch_internals.py
