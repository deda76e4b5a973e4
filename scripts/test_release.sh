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
  cases+=',each micro-kernel*,grid sample at centres*,nms keeps*,pow is exact*,sin and cos*,these kernels read*'
  cases+=',a half precision*,attention reads narrow*,products on GGUF*,the largest levels*'
  for cpu in core2duo Haswell; do
    qemu-x86_64 -cpu $cpu build/bin/backends_test --test-case="$cases"
  done
  scripts/test_avx512.sh build/bin/backends_test --test-case="$cases"
  scripts/test_avx512.sh --amx build/bin/backends_test --test-case='a half precision*,int8 matrix tiles*'
}

check_wheel() { scripts/test_wheel.sh -Ccmake.define.NPURT_CUDA=OFF; }

check_packages() {
  scripts/package.sh
  scripts/package.sh aarch64
  scripts/test_packages.sh
}

# The last release's files, states and programs. NPURT_OLD_BUILD may name a finished build of that commit.
check_upgrade() {
  local release=e1ad2b1
  local old=${NPURT_OLD_BUILD:-build/release-$release/build}
  scripts/test.sh --show-only --quiet # It only builds.
  if [[ -z ${NPURT_OLD_BUILD-} ]]; then
    scripts/install_packages.sh upgrade
    mkdir -p "$old"
    git archive $release | tar -x -C "$old/.."
    CMAKE_GENERATOR=Ninja cmake -S "$old/.." -B "$old" -DNPURT_TESTS=OFF -DNPURT_CUDA=OFF -DNPURT_PYTHON=OFF
    cmake --build "$old" --parallel "$(nproc)"
  fi
  local torch
  torch=${NPURT_TEST_PYTHON:-$(scripts/install_torch.sh)}
  NPURT_TEST_PYTHON=$torch .venv/bin/python tests/upgrade/check_upgrade.py --old-build "$old" --build build
}

# The quickest come first.
parts=(packages wheel upgrade emulated arm sanitizers)
for part in "${@:-${parts[@]}}"; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then
    echo "usage: $0 [PART...], where the parts are: ${parts[*]}" >&2
    exit 2
  fi
  start=$SECONDS
  "check_$part"
  echo "== $part: passed in $((SECONDS - start)) s"
done
