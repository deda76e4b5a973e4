#!/usr/bin/env bash
# Checks the format and lints every tracked source file. It uses what scripts/test.sh leaves in build/ and .venv/.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh lint
git ls-files -z '*.c' '*.cc' '*.h' '*.hpp' | xargs -0 clang-format-14 --dry-run --Werror
.venv/bin/ruff format --check .
.venv/bin/ruff check .
.venv/bin/mypy

# Clang does not know GCC's scheduling flags.
mkdir -p build/lint
sed 's/ -fschedule-insns -fsched-pressure//' build/compile_commands.json >build/lint/compile_commands.json
# Not parsing the templates that a file leaves unused saves a fifth of the time.
git ls-files -z '*.c' '*.cc' |
  xargs -0 -n 4 -P "$(nproc)" clang-tidy-14 -p build/lint --quiet --extra-arg=-fdelayed-template-parsing
