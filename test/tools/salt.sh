#!/bin/sh
# Usage: salt.sh SERIES DIR
# Installs the newest Salt of a series, such as 3008, into a virtual environment.
set -eu
series=$1 dir=$2

"${PYTHON:-python3}" -m venv --clear "$dir"
pip="$dir/bin/pip --quiet --disable-pip-version-check"
$pip install --no-deps "salt==$series.*"

# Salt raises the floor of its CA bundle with each release, and a lagging
# mirror would then hold us to an old Salt. The tests trust no public CA.
"$dir/bin/python" - >"$dir/requirements.txt" <<'PYTHON'
from importlib.metadata import requires

for requirement in requires("salt"):
    print("certifi" if requirement.startswith("certifi") else requirement)
PYTHON
$pip install --no-warn-conflicts --requirement "$dir/requirements.txt"
"$dir/bin/salt-call" --version
touch "$dir/installed"
