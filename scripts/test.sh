#!/usr/bin/env bash
# Installs what is missing, builds everything in build/, and runs the tests. Arguments go to ctest.
# The PyTorch tests are skipped unless NPURT_TEST_PYTHON has PyTorch; scripts/test_torch.sh sees to that.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build test
[[ -x .venv/bin/pip ]] || python3 -m venv .venv
.venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt

CMAKE_GENERATOR=Ninja cmake -S . -B build -DNPURT_TESTS=ON -DNPURT_BENCH=ON \
  -DPython3_EXECUTABLE="$PWD/.venv/bin/python" -DNPURT_TEST_PYTHON="${NPURT_TEST_PYTHON-}"
cmake --build build --parallel "$(nproc)"
ctest --test-dir build --output-on-failure --parallel "$(nproc)" "$@"
