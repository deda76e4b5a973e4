#!/usr/bin/env bash
# fuzz.sh [SECONDS [READER...]] fuzzes the readers that are listed below, each for 900 seconds unless told
# otherwise. The corpus grows from run to run in build-sanitized/corpus/. An input that fails is saved in
# build-sanitized/, and build-sanitized/bin/READER_fuzzer FILE repeats the failure.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-900}
readers=("${@:2}")
((${#readers[@]} > 0)) || readers=(fb gguf npy onnx safetensors state template tflite tokenizer)

scripts/build_sanitized.sh fuzzers npu-convert
[[ -d build-sanitized/corpus/gguf ]] ||
  NPURT_BUILD=build-sanitized "${PYTHON:-.venv/bin/python}" -B tests/fuzz/write_seeds.py build-sanitized/corpus
for reader in "${readers[@]}"; do
  "build-sanitized/bin/${reader}_fuzzer" "build-sanitized/corpus/$reader" -max_total_time="$seconds" \
    -max_len=16384 -timeout=60 -malloc_limit_mb=512 -artifact_prefix="build-sanitized/$reader-" -print_final_stats=1
done
