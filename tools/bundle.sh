#!/usr/bin/env bash
# Builds bundle/: the programs, the libraries that they need, the model tests and the benchmarks.
# Copy it to any x86-64 GPU machine whose glibc is no older than this one's, and start bundle/run.
#
#   tools/bundle.sh [--no-build]      SLUICE_BUILD names the build folder (default: build)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${SLUICE_BUILD:-$root/build}")
bundle=$root/bundle
programs=(sluice kernels_test sluice_bandwidth)
module=libsluice_cuda.so
# glibc is tied to the other machine's loader, and CUDA's libraries to its driver.
left_out='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|cudart|cublas|cublasLt|nccl|nv.*))\.so'

fail() {
  echo "bundle.sh: $*" >&2
  exit 1
}

build_programs() {
  [[ -f $build/build.ninja ]] || cmake -S "$root" --preset default -B "$build"
  local targets=("${programs[@]}")
  if grep -q "lib/$module" "$build/build.ninja"; then targets+=("lib/$module"); fi
  cmake --build "$build" --target "${targets[@]}"
}

# An rpath, unlike LD_LIBRARY_PATH, leaves the Python that runs the tests with its own libraries.
copy_binary() {
  local source=$1 target=$2
  strip --strip-unneeded -o "$target" "$source"
  # shellcheck disable=SC2016  # The loader expands $ORIGIN.
  patchelf --set-rpath '$ORIGIN/../lib:/usr/local/cuda/lib64' "$target"
}

copy_with_libraries() {
  local file=$1 name path
  [[ -f $build/$file ]] || fail "$build/$file is missing: run without --no-build"
  copy_binary "$build/$file" "$bundle/$file"
  while read -r name _ path _; do
    [[ $name =~ $left_out || -e $bundle/lib/$name ]] && continue
    [[ -f $path ]] || fail "$file needs $name, which is not installed"
    copy_binary "$path" "$bundle/lib/$name"
  done < <(ldd "$build/$file" | grep ' => ')
}

case "$*" in
  "" | --no-build) ;;
  *) fail "usage: tools/bundle.sh [--no-build]" ;;
esac
command -v patchelf >/dev/null || fail "patchelf is missing: apt-get install patchelf"
[[ $* == --no-build ]] || build_programs

rm -rf "$bundle"
mkdir -p "$bundle/bin" "$bundle/lib"
for program in "${programs[@]}"; do copy_with_libraries "bin/$program"; done
if [[ -f $build/lib/$module ]]; then
  copy_with_libraries "lib/$module"
else
  echo "This build is CPU-only: of the bundle's stages, only cpu-bench will pass." >&2
fi
(cd "$root" &&
  cp --parents pyproject.toml tests/conftest.py tests/{models,support}/*.py tools/bench/*.py "$bundle")
install "$root/tools/bundle_run.sh" "$bundle/run"
echo "$bundle: $(du -sm "$bundle" | cut -f1) MiB"
