#!/bin/sh
# Fails each allocation in turn, in loads and sessions of small models (some minutes). Usage: [BUILD]
set -eu
cd "$(dirname "$0")/.."
sweep=${1:-build}/bin/allocation_sweep
models=tests/guest/models
golden=tests/runtime/golden

"$sweep" $models/net.onnx $models/custom.onnx $golden/custom_1/model.fb $golden/version_1_quantised/model.fb
"$sweep" state=total=sum,past=present $models/stream.onnx
"$sweep" stride=5 $golden/version_1/model.fb
"$sweep" device=reference stride=3 $models/net.onnx
"$sweep" threads=2 size=100 $models/net.onnx
"$sweep" --cold threads=2 size=100 $models/net.onnx
