#!/usr/bin/env bash
# Installs the committed package into clean virtual environments outside the checkout, from a wheel and from a git
# URL, and runs the sample in each. Arguments go to pip, such as -Ccmake.define.NPURT_CUDA=OFF.
# It builds twice. With ccache as the compiler's launcher, both reuse the objects of build/.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD

scripts/install_packages.sh build test
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
settings=(--config-settings=build-dir=build "$@")

run_sample() {
  local bin=$1/bin
  "$bin/npu-convert" "$root/models/sample/digits.onnx" -o digits.fb
  "$bin/npu-inspect" digits.fb
  for task in embed generate transcribe; do "$bin/npu-$task" --version; done
  "$bin/npu-format" "$root/models/sample/digit.npy" --to NC1HWC0 -o blocked.npy
  "$bin/npu-run" digits.fb -i "$root/models/sample/digit.npy" -o results
  "$bin/python" - "$root/models/sample/digit.npy" <<'END'
import importlib.metadata, pathlib, re, sys
import numpy as np
import npurt

(probabilities,) = npurt.load("digits.fb").run(np.load(sys.argv[1]))
assert probabilities.argmax() == 7
assert np.array_equal(probabilities, np.load("results/output_0.npy"))
assert npurt.__version__ == importlib.metadata.version("npurt")
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="npurt")

package = pathlib.Path(npurt.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
libraries = re.findall(r"/\S*lib(?:exif|FLAC|fmt|hwy|jpeg|ogg|png16|sndfile|tbb|utf8proc)\.so\S*", pathlib.Path("/proc/self/maps").read_text())
assert libraries and all(pathlib.Path(path).parent == package for path in libraries), libraries
print("It runs the sample from", package)
END
}

python3 -m venv from_wheel
git clone --quiet "$root" source
from_wheel/bin/pip wheel --quiet --no-deps --wheel-dir wheels "${settings[@]}" ./source
rm -rf source
du -h wheels/*.whl
from_wheel/bin/pip install --quiet wheels/*.whl
run_sample from_wheel

python3 -m venv from_git
from_git/bin/pip install --quiet "${settings[@]}" "git+file://$root@$(git -C "$root" rev-parse HEAD)"
run_sample from_git
