#!/usr/bin/env bash
# Installs the package as users do, from a wheel and from a git URL, and runs the main job outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$checkout/.venv/bin/python" -m build --outdir "$scratch/dist" "$checkout" >/dev/null
"$checkout/.venv/bin/python" -m venv "$scratch/venv"
cp "$checkout/tests/install/main_job.py" "$scratch"
cd "$scratch"

for source in dist/*.whl "git+file://$checkout"; do
    echo "Installing $source"
    venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "$source"
    venv/bin/python main_job.py
    venv/bin/workbench info >/dev/null
    venv/bin/pip uninstall --quiet --yes mesh-workbench
done
