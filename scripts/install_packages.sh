#!/usr/bin/env bash
# Installs the Debian packages that are missing for the named purposes: the keys below.
set -euo pipefail

declare -A packages=(
  [build]="cmake g++ make ninja-build doctest-dev flatbuffers-compiler flatbuffers-compiler-dev libcli11-dev
           libeigen3-dev libexif-dev libflatbuffers-dev libfmt-dev libhwy-dev libjpeg-dev libminizip-dev libpcre2-dev
           libpng-dev libprotozero-dev libsndfile1-dev libtbb-dev libutf8proc-dev libxxhash-dev
           nlohmann-json3-dev zlib1g-dev"
  [package]="binutils file"
  [sanitize]="clang-14 libclang-rt-14-dev llvm-14"
  [test]="ca-certificates file pkgconf python3 python3-venv"
  [lint]="ccache clang-format-14 clang-tidy-14 git"
  [arm]="g++-aarch64-linux-gnu qemu-user"
  [avx512]="busybox-static cpio debian-archive-keyring genisoimage isolinux syslinux-common"
  [mca]="llvm-19"
  [upgrade]="libstb-dev" # The last release needs it.
)

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get; going on as if the packages that $0 lists were installed." >&2
  exit 0
fi

missing=()
for purpose in "$@"; do
  for package in ${packages[$purpose]}; do
    [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}" >&2
apt=(env DEBIAN_FRONTEND=noninteractive apt-get)
((EUID == 0)) || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
