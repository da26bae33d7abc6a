#!/usr/bin/env bash
# Runs every formatter's check and every linter. clang-tidy needs a finished build, for the compile
# commands and the generated headers.
# Usage: tools/lint.sh [build folder]
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1:-build}

tools/install_packages.sh test lint
venv=$(tools/make_venv.sh)

failed=()

# check 'PATHSPEC...' COMMAND...: runs the command on the matching files that Git does not ignore.
check() {
  local patterns file files=()
  read -ra patterns <<<"$1"
  while IFS= read -rd '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  echo "== ${*:2} (${#files[@]} files)"
  ((${#files[@]} > 0)) && "${@:2}" "${files[@]}" || failed+=("${*:2}")
}

PATH=$venv/bin:$PATH
check '*.h *.cc *.cuh *.cu' clang-format-22 --dry-run --Werror
check '*.py' ruff check --quiet
check '*.py' ruff format --check --quiet
check '*.py :!tests/' mypy
check '*.sh .ci/run' shellcheck
check '*.cc' python tools/cached_clang_tidy.py --build "$build"

if ((${#failed[@]} > 0)); then
  printf 'Failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
