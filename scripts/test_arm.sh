#!/usr/bin/env bash
# Cross-compiles the C++ tests for aarch64 in build-arm/, and runs them under qemu-user. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/configure_arm.sh
cmake --build build-arm --parallel "$(nproc)" --target layer_tests
ctest --test-dir build-arm --label-regex layer --output-on-failure --parallel "$(nproc)" "$@"
