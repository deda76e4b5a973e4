#!/usr/bin/env bash
# Builds the named targets in build-sanitized/, with AddressSanitizer, UndefinedBehaviorSanitizer, the standard
# library's assertions and libFuzzer's counters. One build serves test_sanitized.sh and fuzz.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build test sanitize
if [[ -z ${PYTHON:-} ]]; then
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
fi

CMAKE_GENERATOR=Ninja cmake -S . -B build-sanitized --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitized \
  -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 -DCMAKE_PROJECT_INCLUDE="$PWD/cmake/sanitized.cmake" \
  -DNPURT_CUDA=OFF -DNPURT_PYTHON=OFF -DPython3_EXECUTABLE="${PYTHON:-$PWD/.venv/bin/python}"
cmake --build build-sanitized --parallel "${JOBS:-$(nproc)}" --target "$@"
