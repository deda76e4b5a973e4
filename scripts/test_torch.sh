#!/usr/bin/env bash
# Installs PyTorch in build/torch-env and tests the front end of the package in build/. Arguments go to pytest.
# conda-forge's build for the CPU is a third of the size of PyPI's, so it is used where micromamba is found.
set -euo pipefail
cd "$(dirname "$0")/.."

env=$PWD/build/torch-env
if [[ ! -e $env/installed ]]; then
  mapfile -t wheels < <(grep -E '^(ml_dtypes|pytest)==' tests/requirements.txt)
  wheels+=(transformers==5.27.1)
  if command -v micromamba >/dev/null; then
    # The package was built for this version.
    python=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --quiet --yes --no-pyc --prefix "$env" --channel conda-forge \
      "python=$python" pip 'pytorch=2.13.0=cpu*' 'torchvision=*=cpu*'
  else
    python3 -m venv "$env"
    wheels+=(torch==2.16.0 torchvision)
  fi
  "$env/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${wheels[@]}"
  touch "$env/installed"
fi

export NPURT_BUILD=$PWD/build PYTHONPATH=$PWD/build/python
# The tests would skip themselves if one of these were broken, and pytest would still succeed.
"$env/bin/python" -B -c 'import sys, pytest, torch, torchvision, transformers; sys.exit(pytest.main())' \
  -q -p no:cacheprovider --show-capture=no tests/python/torch_*_test.py "$@"
