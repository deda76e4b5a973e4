#!/usr/bin/env bash
# Installs what is missing, and writes the SDK to dist/ as an archive and as a Debian package:
#
#   scripts/package.sh [aarch64] [CMAKE_OPTION...]
#
# Without `aarch64` it is for this machine. docs/deployment.md lists the options.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1-} == aarch64 && $(uname -m) != aarch64 ]]; then
  build=build-arm
  scripts/configure_arm.sh "${@:2}"
else
  [[ ${1-} == aarch64 || ${1-} == "$(uname -m)" ]] && shift
  if [[ ${1--} != -* ]]; then
    echo "usage: $0 [aarch64] [CMAKE_OPTION...]" >&2
    exit 2
  fi
  build=build-sdk
  scripts/install_packages.sh build
  # The folder is kept, so the options of an earlier call are reset.
  CMAKE_GENERATOR=Ninja cmake -S . -B $build -DNPURT_TESTS=OFF -DNPURT_PYTHON=OFF -DNPURT_CUDA=OFF \
    -DNPURT_IMPORTER=ON -DNPURT_MODELS= "$@"
fi

scripts/install_packages.sh package
cmake --build $build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target sdk
cpack --config $build/CPackConfig.cmake -B dist
rm -r dist/_CPack_Packages
