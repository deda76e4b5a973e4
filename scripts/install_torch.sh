#!/usr/bin/env bash
# Installs PyTorch and what the Python package's tests need in build/torch-env, and prints its interpreter.
# conda-forge's build for the CPU is a third of the size of PyPI's, so it is used where micromamba is found.
set -euo pipefail
cd "$(dirname "$0")/.."

env=$PWD/build/torch-env
mapfile -t wheels < <(grep -E '^(ml_dtypes|onnx|onnxruntime|pytest)==' tests/requirements.txt)
wheels+=(transformers==5.27.1)
if command -v micromamba >/dev/null; then
  # The package is built for this version.
  python=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
  [[ -x $env/bin/python ]] || micromamba create --quiet --yes --no-pyc --prefix "$env" --channel conda-forge \
    "python=$python" pip 'pytorch=2.13.0=cpu*' 'torchvision=*=cpu*' >&2
else
  [[ -x $env/bin/python ]] || python3 -m venv "$env"
  wheels+=(torch==2.16.0 torchvision)
fi
"$env/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${wheels[@]}" >&2
echo "$env/bin/python"
