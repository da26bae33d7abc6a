#!/usr/bin/env bash
# Builds everything for the CPU under a sanitizer, and runs the tests. Every process writes its
# reports to build-PRESET/reports, since a server replaces a worker that dies and the test may pass.
# Usage: tools/sanitize.sh asan|tsan [arguments of pytest]
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${1:-}
if [[ $preset != asan && $preset != tsan ]]; then
  echo "usage: tools/sanitize.sh asan|tsan [arguments of pytest]" >&2
  exit 2
fi
build=$PWD/build-$preset
reports=$build/reports

tools/install_packages.sh build test
venv=$(tools/make_venv.sh)
SLUICE_PRESET=$preset tools/build.sh all

rm -rf "$reports"
mkdir "$reports"
# Some tests preload a stand-in library, and some ask for more memory than there is.
common="log_path='$reports/report':allocator_may_return_null=1"
export ASAN_OPTIONS=$common:verify_asan_link_order=0:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=$common:print_stacktrace=1:${UBSAN_OPTIONS:-}
suppressions="suppressions='$PWD/tools/tsan.supp'"
export TSAN_OPTIONS=$common:$suppressions:second_deadlock_stack=1:${TSAN_OPTIONS:-}
# ASan's padding makes frames so large that 8 MB of stack do not hold the deepest template allowed.
if [[ $preset == asan ]]; then ulimit -S -s 32768; fi
# GCC's runtimes crash at start where the kernel randomises addresses with more than 28 bits.
launcher=(setarch --addr-no-randomize)
"${launcher[@]}" true 2>/dev/null || launcher=()

status=0
"${launcher[@]}" ctest --test-dir "$build" --output-on-failure || status=1
SLUICE_BUILD=$build "${launcher[@]}" "$venv/bin/python" -m pytest "${@:2}" || status=1

shopt -s nullglob
files=("$reports"/*)
if ((${#files[@]} > 0)); then
  tail --verbose --lines=+1 "${files[@]}" >&2
  status=1
fi
echo "${#files[@]} processes left a report in $reports"
exit "$status"
