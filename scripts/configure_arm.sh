#!/usr/bin/env bash
# Installs what is missing, and configures a full cross-build for aarch64 in build-arm/. Arguments go to cmake.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build arm

# Debian's arm64 libraries are unpacked rather than installed, since installing them would upgrade the host's
# C library to match.
root=$PWD/build-arm/root
libraries=(flatbuffers-compiler-dev libexif-dev libexif12 libflatbuffers-dev libflatbuffers2 libfmt-dev libfmt9
           libhwy-dev libhwy1 libjpeg62-turbo libjpeg62-turbo-dev libminizip-dev libpcre2-8-0 libpcre2-dev
           libpng-dev libpng16-16 libtbb-dev libtbb12 libtbbbind-2-5 libtbbmalloc2 libutf8proc-dev libutf8proc2
           zlib1g zlib1g-dev
           libsndfile1 libsndfile1-dev libflac12 libmp3lame0 libmpg123-0 libogg0 libopus0 libvorbis0a libvorbisenc2)
if [[ $(cat "$root/unpacked" 2>/dev/null) != "${libraries[*]}" ]]; then
  work=$PWD/build-arm/packages
  rm -rf "$work"
  mkdir -p "$work/lists/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists"
       -o "Dir::Cache=$work" -o Dir::State::status=/dev/null)
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" download "${libraries[@]}")
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
  # Debian 12 has zlib in /lib, behind an absolute link.
  if [[ -d $work/root/lib ]]; then
    cp -a "$work/root/lib" "$work/root/usr"
    ln -sf libz.so.1 "$work/root/usr/lib/aarch64-linux-gnu/libz.so"
  fi
  # The schema compiler runs during the build, so it is the host's.
  mkdir -p "$work/root/usr/bin"
  ln -s "$(command -v flatc)" "$work/root/usr/bin/flatc"
  echo "${libraries[*]}" >"$work/root/unpacked"
  rm -rf "$root" build-arm/CMakeCache.txt
  mv "$work/root" "$root"
  rm -rf "$work"
fi

CMAKE_GENERATOR=Ninja cmake -S . -B build-arm --toolchain cmake/aarch64.cmake -DNPURT_ARM_ROOT="$root" \
  -DNPURT_IMPORTER=ON -DNPURT_MODELS= "$@"
