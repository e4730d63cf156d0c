#!/usr/bin/env bash
# Runs pytest on Windows Python under Wine. Needs wine, micromamba and pip; arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

home=${WINDOWS_HOME:-$PWD/.venv-windows}
export WINEPREFIX=$home/wine WINEDEBUG=-all
unset PYTHONDONTWRITEBYTECODE

if [ ! -f "$home/ready" ]; then
  # Wine 8 lacks functions that Python 3.12, a newer numpy and onnxruntime call.
  micromamba create -y -q -p "$home/python" --platform win-64 -c conda-forge python=3.11
  python3 -m pip install -q --upgrade --target "$home/packages" \
    --platform win_amd64 --python-version 3.11 --only-binary :all: \
    'numpy==2.1.*' click colorama grpcio-tools markdown-it-py onnx pygls Pygments pytest
  python3 -m pip install -q --upgrade --target "$home/packages" --no-deps .
  # Only its entry points are wanted: the code comes from this folder.
  rm -r "$home/packages/onnxtext"
  wine winecfg -v win10 </dev/null 2>&1 | cat
  touch "$home/ready"
fi

# Python under Wine needs pipes as its standard streams.
: | PYTHONPATH="Z:$PWD;Z:$home/packages" wine "$home/python/python.exe" -m pytest "$@" 2>&1 | cat
