#!/usr/bin/env bash
# Runs the tests under AddressSanitizer and UndefinedBehaviorSanitizer. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/build_sanitized.sh all

# The commands exit with 1 on a refusal, which many tests expect, so a finding needs another status.
export ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1
export UBSAN_OPTIONS=exitcode=99:halt_on_error=1:print_stacktrace=1
# Left out, like the Python package, since it loads the library into programs that have no sanitizer's runtime.
ctest --test-dir build-sanitized --output-on-failure --parallel "${JOBS:-$(nproc)}" --exclude-regex '^install$' "$@"
