#!/usr/bin/env bash
# Checks the options that trim the library, in build-sdk/, against the full build in build/:
#
#   scripts/test_trimmed.sh [MODEL.onnx]
#
# The model, by default the sample, must have no Sigmoid.
set -euo pipefail
cd "$(dirname "$0")/.."
model=${1-models/sample/digits.onnx}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build_with() {
  CMAKE_GENERATOR=Ninja cmake -S . -B build-sdk --log-level=WARNING -DNPURT_CUDA=OFF "$@"
  cmake --build build-sdk --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target npurt npu-run | tail -n 20
  strip -o "$work/libnpurt.so" build-sdk/lib/libnpurt.so
  size=$(stat -c %s "$work/libnpurt.so")
  echo "$*: libnpurt.so has $size bytes"
}

# The trimmed build runs the same kernels, and so gives the same bits.
runs_as_the_full_build() {
  for folder in build build-sdk; do
    $folder/bin/npu-run "$1" -o "$work/$folder"
    $folder/bin/npu-run "$1" --profile "$work/trace.json" 2>/dev/null >&2
    grep -o '"name": *"[^"]*"' "$work/trace.json" >"$work/$folder/kernels"
  done
  diff -r "$work/build" "$work/build-sdk"
}

refuses() {
  if build-sdk/bin/npu-run "$1" 2>"$work/message"; then return 1; fi
  grep "$2" "$work/message"
}

build/bin/npu-convert "$model" -o "$work/model.fb"
sed -e 's/"Add", "inputs": \[3, 2\]/"Sigmoid", "inputs": [3]/' apps/examples/dense.json >"$work/other.json"
flatc --binary -o "$work" models/npurt.fbs "$work/other.json"

build_with -DNPURT_IMPORTER=OFF -DNPURT_MODELS= -DNPURT_TBB=OFF
if objdump -p build-sdk/lib/libnpurt.so | grep tbb; then exit 1; fi
runs_as_the_full_build "$work/other.fb"
refuses "$model" "no importer"

build_with -DNPURT_IMPORTER=ON -DNPURT_MODELS="$work/model.fb" -DNPURT_TBB=ON
((size <= 2500000))
runs_as_the_full_build "$work/model.fb"
refuses "$model" "no importer"
refuses "$work/other.fb" "the op Sigmoid is not in this build"
echo "The trimmed builds pass."
