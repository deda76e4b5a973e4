#!/usr/bin/env bash
# Installs what compiling the device 'cuda' takes, from NVIDIA's wheels, and prints the toolkit's folder.
# It is for a machine without a toolkit: give CMake FOLDER/bin/nvcc as CUDACXX.
set -euo pipefail
cd "$(dirname "$0")/.."

wheels=$PWD/build/cuda_wheels
toolkit=$wheels/nvidia/cu13
if [[ ! -e $toolkit/lib64 ]]; then
  python3 -m venv --clear "$wheels/venv"
  "$wheels/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --upgrade --target "$wheels" \
    nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-nvrtc==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cublas==13.1.0.3 nvidia-cudnn-cu13==9.19.0.56 >&2
  cp "$wheels"/nvidia/cudnn/include/*.h "$toolkit/include"
  # Where nvcc looks for its libraries.
  ln -s lib "$toolkit/lib64"
fi
echo "$toolkit"
