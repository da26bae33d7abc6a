#!/usr/bin/env bash
# Installs what is missing, builds everything and runs every test.
# Usage: tools/test.sh [CMake options]
set -euo pipefail
cd "$(dirname "$0")/.."

tools/install_packages.sh build test
venv=$(tools/make_venv.sh)
tools/build.sh all -DSLUICE_TESTS=ON "$@"

status=0
ctest --preset default || status=1
SLUICE_BUILD=$PWD/build "$venv/bin/python" -m pytest || status=1
exit "$status"
