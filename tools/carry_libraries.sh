#!/usr/bin/env bash
# Makes FOLDER run on other machines: copies the shared libraries that the files in its bin/ and lib/
# need into lib/, and has them all look there. Prints where each library came from.
# Usage: tools/carry_libraries.sh FOLDER [LIBRARY...]      such as libgcc_s, to leave to the machine
set -euo pipefail
shopt -s nullglob

folder=${1:?usage: tools/carry_libraries.sh FOLDER [LIBRARY...]}
# glibc is tied to the other machine's loader, and CUDA's libraries to its driver.
left_out='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|cudart|cublas|cublasLt|nccl|nv.*))\.so'

fail() {
  echo "carry_libraries.sh: $*" >&2
  exit 1
}

command -v patchelf >/dev/null || fail "patchelf is missing: run tools/install_packages.sh package"
mkdir -p "$folder/lib"
needed=$(ldd "$folder"/{bin,lib}/* | awk '$2 == "=>" { print $1, $3 }' | sort --unique)
while read -r name path; do
  [[ $name =~ $left_out || " ${*:2} " == *" ${name%%.so*} "* ]] && continue
  [[ -f $path ]] || fail "$folder needs $name, which is not installed"
  install --mode=644 "$path" "$folder/lib/$name"
  echo "$path"
done <<<"$needed"

# An rpath, unlike LD_LIBRARY_PATH, does not reach the other programs that Sluice or its tests start.
for file in "$folder"/{bin,lib}/*; do
  strip --strip-unneeded "$file"
  # shellcheck disable=SC2016  # The loader expands $ORIGIN.
  patchelf --set-rpath '$ORIGIN/../lib:/usr/local/cuda/lib64' "$file"
done
