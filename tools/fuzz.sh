#!/usr/bin/env bash
# Builds the fuzzers in build-fuzz/ and runs each in turn. The corpus that they grow stays there, and
# so does an input that fails: give that file to the fuzzer's program to repeat the failure.
# Usage: tools/fuzz.sh [SECONDS [NAME...]]    (default: 300, and every folder of tests/fuzz/seeds)
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-300}
names=("${@:2}")
if ((${#names[@]} == 0)); then mapfile -t names < <(ls tests/fuzz/seeds); fi
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: tools/fuzz.sh [SECONDS [NAME...]]" >&2
  exit 2
fi

tools/install_packages.sh build fuzz
SLUICE_PRESET=fuzz tools/build.sh "${names[@]/%/_fuzzer}"

ASAN_SYMBOLIZER_PATH=$(command -v llvm-symbolizer-22 || command -v addr2line)
export ASAN_SYMBOLIZER_PATH UBSAN_OPTIONS=print_stacktrace=1
for name in "${names[@]}"; do
  mkdir -p "build-fuzz/corpus/$name"
  time "build-fuzz/bin/${name}_fuzzer" -max_total_time="$seconds" -max_len=4096 -timeout=60 \
    -dict="tests/fuzz/$name.dict" -artifact_prefix="build-fuzz/$name-" -print_final_stats=1 \
    "build-fuzz/corpus/$name" "tests/fuzz/seeds/$name"
done
