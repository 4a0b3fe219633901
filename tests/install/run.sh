#!/usr/bin/env bash
# Installs the package in each way that users do, with no Node.js on PATH, and runs the main job outside the
# checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir bin
for tool in cp env find git grep make rm sh touch uname; do
    ln -s "$(command -v $tool)" bin
done
export PATH=$scratch/bin

"$checkout/.venv/bin/python" -m venv venv
cp "$checkout/tests/install/main_job.py" .

# Runs the main job on the package that these arguments of pip install, which must then be inside the folder $1.
check() {
    echo "Installing ${*:2}"
    venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "${@:2}"
    venv/bin/python main_job.py "$scratch/$1"
    venv/bin/workbench info >/dev/null
    venv/bin/pip uninstall --quiet --yes mesh-workbench
}

# This makes the sdist, and the wheel from the sdist.
"$checkout/.venv/bin/python" -m build --outdir dist "$checkout" >/dev/null
check venv dist/*.whl
check venv "git+file://$checkout"
git clone --quiet "$checkout" clone
check clone --editable clone

echo "Changing frontend/, and running what make lab and make test run on it"
echo '.wb-changed { color: red; }' >clone/frontend/src/changed.css
echo '@import "./changed.css";' >>clone/frontend/src/style.css
make --silent --directory clone frontend BIN="$scratch/venv/bin"
grep --quiet wb-changed clone/workbench/view/static/style.css
git -C clone checkout --quiet frontend && rm clone/frontend/src/changed.css
make --silent --directory clone lint-frontend BIN="$scratch/venv/bin"
