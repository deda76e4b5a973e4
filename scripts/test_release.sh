#!/usr/bin/env bash
# What a release must pass beside .ci/run, which has no time for it. It needs an x86-64 machine with Debian 12,
# and tests the committed wheel. Arguments choose among the parts; the default is all of them.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build test lint
# The wheel and the packages then reuse the objects of other builds.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD

check_sanitizers() { scripts/test_sanitized.sh; }

check_arm() { scripts/test_arm.sh; }

# The kernels for the instruction sets that this machine may lack, and the choice among them on older processors.
check_emulated() {
  scripts/install_packages.sh arm
  CMAKE_GENERATOR=Ninja cmake -S . -B build -DNPURT_TESTS=ON
  cmake --build build --parallel "$(nproc)" --target backends_test
  # Emulation is hundreds of times slower, so these are short cases from each family of kernels.
  local cases='attention reads heads*,attention survives*,convolution takes weights*,matmul takes columns*'
  cases+=',max pools of bytes*,no 16-bit sum*,operands that run*,ordinary filters*,reductions keep*'
  cases+=',resize by scales*,sums of the largest*,the per-token product*,what an op makes*'
  for cpu in core2duo Haswell; do
    qemu-x86_64 -cpu $cpu build/bin/backends_test --test-case="$cases"
  done
  scripts/test_avx512.sh build/bin/backends_test --test-case="$cases"
}

check_wheel() { scripts/test_wheel.sh -Ccmake.define.NPURT_CUDA=OFF; }

check_packages() {
  scripts/package.sh
  scripts/package.sh aarch64
  scripts/test_packages.sh
}

# The quickest come first.
parts=(packages wheel emulated arm sanitizers)
for part in "${@:-${parts[@]}}"; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then
    echo "usage: $0 [PART...], where the parts are: ${parts[*]}" >&2
    exit 2
  fi
  start=$SECONDS
  "check_$part"
  echo "== $part: passed in $((SECONDS - start)) s"
done
