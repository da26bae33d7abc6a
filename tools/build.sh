#!/usr/bin/env bash
# Configures build/, or the folder of the preset that SLUICE_PRESET names, and builds targets there.
# Usage: tools/build.sh TARGET... [CMake options]
set -euo pipefail
cd "$(dirname "$0")/.."

# One job a core, but no more than the memory holds: each is allowed 1.5 GB.
count_jobs() {
  local bytes limit file jobs cores
  bytes=$(($(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null || true)
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes / 1500000000))
  cores=$(nproc)
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}

targets=()
while [[ ${1:--} != -* ]]; do
  targets+=("$1")
  shift
done
: "${targets:?usage: tools/build.sh TARGET... [CMake options]}"
preset=${SLUICE_PRESET:-default}
cmake --preset "$preset" "$@"
cmake --build --preset "$preset" --target "${targets[@]}" \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(count_jobs)}"
