#!/usr/bin/env bash
# Makes or updates the Python environment of the tests and the lint, and prints its folder. It is
# large, so it lives outside the tree, where every checkout shares it.
set -euo pipefail
requirements=$(dirname "$0")/../tests/requirements.txt
packers=$(dirname "$0")/../tests/packers.txt
venv=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/venv

# The pinned packages need Python 3.11, and the first python3 on the path may be older.
find_python() {
  local python
  for python in python3 /usr/bin/python3; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  echo "make_venv.sh: the tests need Python 3.11 or newer, with its venv module" >&2
  return 1
}

if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
  python=$(find_python)
  "$python" -m venv --clear "$venv" >&2
fi
if ! cmp --silent "$requirements" "$venv/requirements.txt"; then
  "$venv/bin/python" -m pip install --disable-pip-version-check --requirement "$requirements" >&2
  cp "$requirements" "$venv/requirements.txt"
fi
if ! cmp --silent "$packers" "$venv/packers.txt"; then
  "$venv/bin/python" -m pip install --disable-pip-version-check --no-deps --upgrade \
    --target "$venv/packers" --requirement "$packers" >&2
  cp "$packers" "$venv/packers.txt"
fi
echo "$venv"
