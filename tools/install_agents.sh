#!/usr/bin/env bash
# Installs the Claude Code and the Codex that tests/agents runs. They take 800 MB, so they are apart
# from the other test packages, and those tests are skipped without them.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=tests/agents/requirements.txt
venv=$(tools/make_venv.sh)
agents=${venv%/*}/agents

if ! cmp --silent "$requirements" "$agents/requirements.txt"; then
  "$venv/bin/python" -m pip install --disable-pip-version-check --no-deps --upgrade \
    --target "$agents" --requirement "$requirements"
  cp "$requirements" "$agents/requirements.txt"
fi
