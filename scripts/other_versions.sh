#!/usr/bin/env bash
# Run the tests on the lowest versions that setup.cfg allows, or on the newest. It needs uv.
# Usage: scripts/other_versions.sh lowest-direct|highest FOLDER [PYTEST'S ARGUMENTS]
set -euo pipefail
resolution=$1 venv=$(realpath -m "$2")
shift 2
cd "$(dirname "$0")/.."

uv venv --quiet --allow-existing "$venv"
source "$venv/bin/activate"
uv pip install --quiet --resolution "$resolution" --reinstall-package unida '.[hub,tensorboard,hdf5,parquet,onnx,serve]'
uv pip install --quiet '.[test]'
pytest "$@"
