#!/usr/bin/env bash
# Checks the format and lints every tracked source file. It uses what scripts/test.sh leaves in .venv/.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh lint
git ls-files -z '*.c' '*.cc' '*.h' '*.hpp' | xargs -0 clang-format-14 --dry-run --Werror
.venv/bin/ruff format --check .
.venv/bin/ruff check .
.venv/bin/mypy

# Each file must also compile alone, so these commands are not those of the unity build.
CMAKE_GENERATOR=Ninja cmake -S . -B build/lint --log-level=WARNING -DNPURT_UNITY=OFF -DNPURT_BENCH=ON \
  -DPython3_EXECUTABLE="$PWD/.venv/bin/python"
cmake --build build/lint --target npurt_importers_schema npurt_runtime_schema
# Clang does not know GCC's scheduling flags.
sed -i 's/ -fschedule-insns -fsched-pressure//' build/lint/compile_commands.json
# Not parsing the templates that a file leaves unused saves a fifth of the time.
git ls-files -z '*.c' '*.cc' |
  xargs -0 -n 4 -P "$(nproc)" clang-tidy-14 -p build/lint --quiet --extra-arg=-fdelayed-template-parsing
