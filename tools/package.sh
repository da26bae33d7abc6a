#!/usr/bin/env bash
# Builds the preset `release`, and makes a Debian package and a relocatable tarball of it.
#
#   tools/package.sh [CMake options]
#
# SLUICE_BUILD names a finished build to package instead, and SLUICE_DIST where the packages go
# (default: dist).
set -euo pipefail
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
build=$(realpath -m "${SLUICE_BUILD:-$root/build-release}")
dist=$(realpath -m "${SLUICE_DIST:-$root/dist}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "package.sh: $*" >&2
  exit 1
}

# With a merged /usr, dpkg knows a file by only one of its two names.
package_of() {
  local path
  path=$(realpath "$1")
  { dpkg-query --search "$path" || dpkg-query --search "${path#/usr}"; } 2>/dev/null |
    awk -F ': ' '!/^diversion / { print $1 }'
}

# copy_licenses FOLDER: reads the paths of libraries, and lists their sources in libraries.txt.
copy_licenses() {
  local folder=$1 path package
  while read -r path; do
    package=$(package_of "$path") || fail "$path is from no package, so its licence is unknown"
    cp --dereference "/usr/share/doc/${package%:*}/copyright" "$folder/${package%:*}"
    dpkg-query --show --showformat "${path##*/} \${Package} \${source:Package}=\${source:Version}\n" \
      "$package"
  done >"$folder/libraries.txt"
  # Debian's copyright files refer to these in place of quoting them.
  cp --recursive /usr/share/common-licenses "$folder"
}

make_tarball() {
  local name=$1 prefix=$work/$1
  cmake --install "$build" --prefix "$prefix" >/dev/null
  # Every distribution has the compiler's libraries, and ours would ask for a newer glibc.
  "$root/tools/carry_libraries.sh" "$prefix/lib/sluice" libstdc++ libgcc_s |
    copy_licenses "$prefix/share/doc/sluice/licenses"
  tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner \
    --file "$work/$name.tar.gz" --directory "$work" "$name"
}

command -v dpkg >/dev/null || fail "packages need Debian or Ubuntu: here, use cmake --install"
if [[ -z ${SLUICE_BUILD:-} ]]; then
  "$root/tools/install_packages.sh" build package >&2
  SLUICE_PRESET=release "$root/tools/build.sh" sluice "$@" >&2
elif (($# > 0)); then
  fail "SLUICE_BUILD names a finished build, so CMake's options would have no effect"
fi
for tool in dpkg-shlibdeps file patchelf; do
  command -v $tool >/dev/null || fail "$tool is missing: run tools/install_packages.sh package"
done
[[ -f $build/bin/sluice ]] || fail "$build/bin/sluice is missing: build it first"

cpack --config "$build/CPackConfig.cmake" -B "$work" >&2
version=$(dpkg-deb --field "$work"/*.deb Version)
make_tarball "sluice-$version-linux-$(uname -m)"

mkdir -p "$dist"
for package in "$work"/*.deb "$work"/*.tar.gz; do
  mv "$package" "$dist"
  echo "$dist/${package##*/}"
done
