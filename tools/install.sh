#!/usr/bin/env bash
# Copies the built program, and the CUDA module if there is one, below a folder.
# Usage: tools/install.sh PREFIX      SLUICE_BUILD names the build folder (default: build)
set -euo pipefail
prefix=${1:?usage: tools/install.sh PREFIX}
build=${SLUICE_BUILD:-$(dirname "$0")/../build}
module=lib/libsluice_cuda.so

install -D "$build/bin/sluice" "$prefix/bin/sluice"
if [[ -f $build/$module ]]; then
  install -D --mode=644 "$build/$module" "$prefix/$module"
else
  rm -f "$prefix/$module" # One of an earlier build would be refused.
fi
