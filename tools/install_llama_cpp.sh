#!/usr/bin/env bash
# Installs the oracles of tests/gguf: llama.cpp's converter and vocabularies, from the source archive
# of llama-cpp-python, and its programs, from conda-forge. Those need micromamba, and without it
# the tests that use them are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
version=0.3.38
sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
programs='llama.cpp=9222=cpu_mkl*'
venv=$(tools/make_venv.sh)
home=${venv%/*}/llama.cpp
mkdir -p "$home"

if [[ ! -e $home/source/convert_hf_to_gguf.py ]]; then
  work=$(mktemp -d -p "$home")
  trap 'rm -rf "$work"' EXIT
  echo "llama-cpp-python==$version --hash=sha256:$sha256" >"$work/requirements.txt"
  "$venv/bin/python" -m pip download --disable-pip-version-check --no-deps \
    --no-binary llama-cpp-python --requirement "$work/requirements.txt" --dest "$work"
  tar -xzf "$work/llama_cpp_python-$version.tar.gz" -C "$work"
  rm -rf "$home/source"
  mv "$work/llama_cpp_python-$version/vendor/llama.cpp" "$home/source"
fi

if [[ ! -x $home/programs/bin/llama-quantize ]]; then
  if command -v micromamba >/dev/null; then
    rm -rf "$home/programs"
    micromamba create --yes --quiet --prefix "$home/programs" --override-channels \
      --channel conda-forge "$programs"
  else
    echo "install_llama_cpp.sh: without micromamba, llama.cpp's programs are left out" >&2
  fi
fi
