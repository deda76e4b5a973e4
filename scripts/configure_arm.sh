#!/usr/bin/env bash
# Installs what is missing, and configures a full cross-build for aarch64 in build-arm/. Arguments go to cmake.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build arm

# Debian's arm64 libraries are unpacked rather than installed, since installing them would upgrade the host's
# C library to match.
root=$PWD/build-arm/root
if [[ ! -d $root ]]; then
  work=$PWD/build-arm/packages
  rm -rf "$work"
  mkdir -p "$work/lists/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists"
       -o "Dir::Cache=$work" -o Dir::State::status=/dev/null)
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" download flatbuffers-compiler-dev libflatbuffers-dev libflatbuffers2 libfmt-dev \
    libfmt9 libhwy-dev libhwy1 libminizip-dev libtbb-dev libtbb12 libtbbbind-2-5 libtbbmalloc2 zlib1g-dev)
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
  # The schema compiler runs during the build, so it is the host's.
  mkdir -p "$work/root/usr/bin"
  ln -s "$(command -v flatc)" "$work/root/usr/bin/flatc"
  mv "$work/root" "$root"
  rm -rf "$work"
fi

CMAKE_GENERATOR=Ninja cmake -S . -B build-arm --toolchain cmake/aarch64.cmake -DNPURT_ARM_ROOT="$root" \
  -DNPURT_IMPORTER=ON -DNPURT_MODELS= "$@"
