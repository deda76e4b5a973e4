#!/usr/bin/env bash
# Installs what is missing, builds the library and the commands in build/, and classifies the sample digit.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build
CMAKE_GENERATOR=Ninja cmake -S . -B build
cmake --build build --parallel "$(nproc)" --target apps

set -x
build/bin/npu-convert models/sample/digits.onnx -o build/digits.fb
build/bin/npu-run build/digits.fb -i models/sample/digit.npy
build/bin/classify build/digits.fb models/sample/digit.npy
