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

flags="-O1 -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS"
flags+=" -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function"
flags+=" -fsanitize-coverage-ignorelist=$PWD/tests/fuzz/unguided.txt"
CMAKE_GENERATOR=Ninja cmake -S . -B build-sanitized --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitized \
  -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 -DCMAKE_C_FLAGS="$flags" -DCMAKE_CXX_FLAGS="$flags" \
  -DNPURT_CUDA=OFF -DPython3_EXECUTABLE="${PYTHON:-$PWD/.venv/bin/python}"
cmake --build build-sanitized --parallel "${JOBS:-$(nproc)}" --target "$@"
