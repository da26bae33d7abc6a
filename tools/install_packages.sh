#!/usr/bin/env bash
# Installs those Debian or Ubuntu packages that are missing.
# Usage: tools/install_packages.sh [build] [test] [lint] [deploy] [browser] [package] [fuzz]
# The default is build.
set -euo pipefail

build_packages=(
  ca-certificates cmake g++ ninja-build pkgconf protobuf-compiler
  cppzmq-dev libcli11-dev libcurl4-openssl-dev libedit-dev libfmt-dev libgloo-dev libgmock-dev
  libgoogle-glog-dev libgtest-dev libpcre2-dev libprotobuf-dev libssl-dev libsystemd-dev
  libtomlplusplus-dev libutf8proc-dev libzmq3-dev prometheus-cpp-dev
  libexif-dev libgif-dev libjpeg-dev libpng-dev libwebp-dev
)
test_packages=(ccache python3 python3-venv)
lint_packages=(clang-format-22 clang-tidy-22 git shellcheck)
# For the tests of deploy/ and of several hosts. Apart, because Debian starts these as services.
deploy_packages=(haproxy iproute2 prometheus systemd)
browser_packages=(chromium fonts-liberation)
package_packages=(dpkg-dev file patchelf)
# llvm-22 has the symbolizer.
fuzz_packages=(clang-22 libclang-rt-22-dev llvm-22)

fail() {
  echo "install_packages.sh: $*" >&2
  exit 1
}

# Takes a name or a pattern.
is_installed() {
  [[ $(dpkg-query --show --showformat '${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
}

# Prints the version that apt would install, or nothing.
candidate() {
  LC_ALL=C apt-cache policy "$1" | awk '$1 == "Candidate:" && $2 != "(none)" { print $2; exit }'
}

apt_as_root() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID == 0)); then
    "${command[@]}"
  elif command -v sudo >/dev/null; then
    sudo "${command[@]}"
  else
    fail "installing needs root, and there is no sudo: run tools/install_packages.sh as root"
  fi
}

# Debian 12's default Boost is too old, but it also packages 1.81.
add_boost() {
  if dpkg --compare-versions "$(candidate libboost-dev)" ge 1.81; then
    missing+=(libboost-dev libboost-json-dev)
  elif [[ -n $(candidate libboost-json1.81-dev) ]]; then
    missing+=(libboost1.81-dev libboost-json1.81-dev)
  else
    fail "this distribution is too old: it has no Boost 1.81 or newer." \
      "Use Debian 12, Ubuntu 24.04 or later, in a container if need be."
  fi
}

wanted=()
needs_boost=false
for group in "${@:-build}"; do
  case $group in
    build) wanted+=("${build_packages[@]}") needs_boost=true ;;
    test) wanted+=("${test_packages[@]}") ;;
    lint) wanted+=("${lint_packages[@]}") ;;
    deploy) wanted+=("${deploy_packages[@]}") ;;
    browser) wanted+=("${browser_packages[@]}") ;;
    package) wanted+=("${package_packages[@]}") ;;
    fuzz) wanted+=("${fuzz_packages[@]}") ;;
    *) fail "unknown group '$group': choose from build, test, lint, deploy, browser, package, fuzz" ;;
  esac
done

if ! command -v apt-get >/dev/null; then
  echo "There is no apt here, so nothing is installed. Sluice needs Boost 1.81 or newer and" \
    "this system's equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  # The flavours of libcurl's headers conflict with each other, and any of them will do.
  is_installed "${package/libcurl4-openssl/libcurl4-*}" || missing+=("$package")
done
if is_installed 'libboost-json1.8[1-9]-dev' || is_installed 'libboost-json1.9[0-9]-dev'; then
  needs_boost=false
fi
if ((${#missing[@]} == 0)) && ! $needs_boost; then exit 0; fi

echo "Some packages are missing: installing them with apt." >&2
# One broken third-party source must not stop us: what matters is checked below.
apt_as_root update -qq || echo "apt-get update failed: going on with the lists at hand." >&2
if $needs_boost; then add_boost; fi
for package in "${missing[@]}"; do
  [[ -n $(candidate "$package") ]] ||
    fail "apt has no $package. Ubuntu needs its universe component, and where the distribution" \
      "lacks Clang 22, which only the lint and the fuzzers need, https://apt.llvm.org has it."
done
apt_as_root install --yes --no-install-recommends "${missing[@]}"
