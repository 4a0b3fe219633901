#!/usr/bin/env bash
# Gives the environment whose programs are in $1 Colab's versions, installs the package beside them, and fails
# if that replaces anything. Then it runs the viewers there.
set -euo pipefail
cd "$(dirname "$0")/../.."
bin=$1

"$bin/pip" install --quiet --no-compile --requirement tests/install/colab.txt
before=$("$bin/pip" freeze)
"$bin/pip" install --quiet --no-compile .
if replaced=$(grep -vxFf <("$bin/pip" freeze) <<<"$before"); then
    echo "Installing the package replaced these:" $replaced >&2
    exit 1
fi
"$bin/pip" check

"$bin/pip" install --quiet --no-compile --constraint tests/install/colab.txt \
    $(grep -E '^(hypothesis|playwright|pytest)==' constraints.txt)
"$bin/pytest" -p no:cacheprovider tests/install/colab_viewers.py
