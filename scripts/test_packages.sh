#!/usr/bin/env bash
# On x86-64: unpacks the archives that scripts/package.sh wrote, builds the C example from each through CMake and
# through pkg-config, and runs it and the commands under qemu-user, on the oldest cores that are supported too.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install_packages.sh arm test
dist=$PWD/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# check ARCHITECTURE CPU...
check() {
  mkdir "$work/$1" && cd "$work/$1"
  tar xf "$dist"/npurt-[0-9]*-linux-"$1".tar.gz --strip-components=1
  export CC=$1-linux-gnu-gcc CXX=$1-linux-gnu-g++ PKG_CONFIG_PATH=$PWD/lib/pkgconfig
  cmake -S share/npurt/examples -B built -DCMAKE_PREFIX_PATH="$PWD" >/dev/null
  cmake --build built >/dev/null
  for package in npurt npurt-static; do
    $CC -std=c99 share/npurt/examples/classify.c $(pkg-config --cflags --libs $package) -o built/$package
  done

  for cpu in "${@:2}"; do
    qemu=("qemu-$1" -L "/usr/$1-linux-gnu" -cpu "$cpu")
    echo "== $1, $cpu"
    "${qemu[@]}" bin/npu-run --version
    for weights in f32 int8; do
      "${qemu[@]}" bin/npu-convert share/npurt/sample/digits.onnx -o $weights.fb --weights $weights 2>/dev/null
      for program in classify classify_static npurt npurt-static; do
        "${qemu[@]}" built/$program $weights.fb share/npurt/sample/digit.npy | grep "digit 7"
      done
    done
  done
}

check x86_64 core2duo Nehalem
# The default processor of some virtual machines lacks SSSE3.
for program in bin/npu-run built/classify built/classify_static; do
  (qemu-x86_64 -cpu qemu64 $program f32.fb share/npurt/sample/digit.npy 2>&1 || true) | grep "lacks SSSE3"
done
check aarch64 cortex-a53 max
echo "The archives pass."
