#!/usr/bin/env bash
# Installs PyTorch, and runs the Python package's tests with it. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh test
NPURT_TEST_PYTHON=$(scripts/install_torch.sh)
NPURT_TEST_PYTHON=$NPURT_TEST_PYTHON exec scripts/test.sh --label-regex python "$@"
