"""Which GPU a model runs on, and which contexts start. A process has those only once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from emulated_gpu import library
from onnx import helper
from onnx_text import loaded

import npurt
from npurt import backend

PRODUCT = "(float[n,4] x) => (float[n,4] y) <float[4,4] w = {%s}> { p = MatMul(x, w) y = Neg(p) }"
PRODUCT %= ",".join(["1"] * 16)

PRELUDE = f"""
import gc, threading
import numpy as np
from emulated_gpu import OnGpu, consumed, library
from onnx_text import loaded

def on_new_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def load(device):
    return loaded({PRODUCT!r}, device=device)

def contexts():
    return [gpu for gpu in (0, 1) if library.npurt_emulated_has_context(gpu)]

x = np.ones((2, 4), np.float32)
"""


def printed_by(script):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, "NPURT_CUDA_SPECIALISE": "never"}
    command = [sys.executable, "-B", "-c", PRELUDE + script]
    return subprocess.check_output(command, env=environment, text=True, timeout=100).split("\n")[
        :-1
    ]


def test_no_thread_starts_a_context_on_another_gpu():
    assert printed_by("""
kept = [load("emulated:1")]
for _ in range(3):
    on_new_thread(lambda: kept.extend(kept[0].run(x) + kept[0].run(OnGpu(x))))
print(consumed(kept[-1]).sum())
while kept:
    on_new_thread(kept.pop)
gc.collect()
print(contexts(), library.npurt_emulated_current_gpu())
""") == ["-32.0", "[1] -1"]


def test_a_thread_keeps_its_context_which_is_the_default():
    assert printed_by("""
def default_gpu():
    return load("emulated").run(OnGpu(x, gpu))[0].__dlpack_device__()[1]

load("emulated:1").run(x)
gpu = 0
print(default_gpu(), library.npurt_emulated_current_gpu())
library.npurt_emulated_choose_gpu(gpu := 1)
load("emulated:0").run(x)
print(default_gpu(), library.npurt_emulated_current_gpu())
""") == ["0 -1", "1 1"]


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("emulated:2", "there is no GPU 2: this process sees 2"),
        ("test:1", "there is only one"),
        ("cpu:1", "cannot be 'cpu:1'.*as in 'cuda:1'"),
        ("cuda:x", "cannot be 'cuda:x'.*as in 'cuda:1'"),
    ],
)
def test_a_gpu_that_is_not_there_is_refused(device, message):
    with pytest.raises(npurt.Error, match=message):
        loaded(PRODUCT, device=device)


@pytest.mark.parametrize(
    ("capability", "message"),
    [(75, "needs compute capability 8.0"), (110, "no kernels for compute capability 11.0")],
)
def test_a_gpu_without_code_is_refused_at_the_load(capability, message):
    library.npurt_emulated_set_capability(capability)
    try:
        with pytest.raises(npurt.Error, match=message) as caught:
            loaded(PRODUCT, device="emulated")
    finally:
        library.npurt_emulated_set_capability(90)
    assert caught.value.code == "unsupported"


def test_onnxs_backend_passes_the_number_on(monkeypatch):
    asked, load = [], backend.load
    monkeypatch.setattr(backend, "load", lambda model, device: asked.append(device) or load(model))
    for device in ("CUDA", "CUDA:1", "CPU:0"):
        backend.run_node(
            helper.make_node("Neg", ["x"], ["y"]), [np.ones(1, np.float32)], device, None, 13
        )
    assert asked == ["cuda", "cuda:1", "cpu"]
    assert not any(map(backend.supports_device, ("CPU:1", "CUDA:x", "CUDA:")))
