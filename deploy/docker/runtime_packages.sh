#!/usr/bin/env bash
# Prints the packages that hold the libraries which the given programs link to. CUDA's are left
# out: the base image has them, in the versions that belong together.
set -euo pipefail

objdump --private-headers "$@" |
  awk '$1 == "NEEDED" && $2 !~ /^lib(cuda|cublas|nccl|nv)/ { print $2 }' |
  while read -r library; do
    dpkg-query --search "*-linux-gnu/$library" 2>/dev/null || dpkg-query --search "/usr/lib/$library"
  done | grep -v '^diversion ' | cut -d: -f1 | sort --unique
