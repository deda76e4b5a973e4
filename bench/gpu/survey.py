"""Models of the catalogue at batch 1 beside torch.compile, each in a process of its own."""

import multiprocessing
import statistics
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from bench.gpu import worker
from bench.lib import programs
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio
from bench.models import random_networks
from bench.models.catalogue import CATALOGUE
from bench.models.export_catalogue import make_feed
from data_sets import MODEL_FILE, write_data_sets
from exporters import torchscript

# They were chosen before any had run on a GPU, from the libraries that come with PyTorch's images.
NAMES = (
    *("regnet_y", "densenet121", "inception_v3", "ghostnet", "repvgg"),
    *("mobilevit", "levit", "pvt_v2", "swin_v2"),
    *("yolos", "ssdlite", "faster_rcnn"),
    *("lraspp", "deeplab_v3", "segformer", "depth_anything", "glpn"),
    *("whisper", "wav2vec2", "clip_text"),
)
WARM_UP_SECONDS = 0.2

_runs: dict[str, Callable[[], float]] = {}
_inputs: dict[str, torch.Tensor] = {}


@torch.no_grad()
def _prepare(name: str, build: Path, scratch: Path) -> None:
    """Raises RuntimeError unless it runs in strict mode, with ONNX Runtime's results in f32."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # What it cannot compile then runs eagerly.
    torch._dynamo.config.suppress_errors = True
    entry = CATALOGUE[name]
    feed = make_feed(entry.inputs)
    library, architecture = entry.source.split(":")
    network = random_networks.network(library, architecture, entry.options, feed)
    (folder := scratch / f"surveyed_{name}").mkdir()
    write_data_sets(folder, torchscript(network, folder / MODEL_FILE)[:1], 1)
    model = programs.converted(build, folder / MODEL_FILE, scratch)
    programs.run(build / "bin/npu-run", model, "--device", "cuda", "--strict", "--check", folder)

    _inputs.update({key: torch.from_numpy(array).cuda() for key, array in feed.items()})
    session = worker.open_session(build, model, "f16", "")
    session.set_inputs(feed, {key: tensor.data_ptr() for key, tensor in _inputs.items()})
    session.run()
    for index, output in enumerate(session.outputs()):
        session.keep_on_device(index, output.dtype)
    for _ in range(3):
        session.run()
    _runs.update(npurt=session.run, torch=worker.compiled(network, _inputs)[0])


def prepare(name: str, build: Path, scratch: Path) -> None:
    try:
        _prepare(name, build, scratch)
    except Exception as error:
        # PyTorch's own cannot be pickled.
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


@torch.no_grad()
def measure() -> tuple[dict[str, float], int]:
    """The times, and into how many graphs torch.compile has cut the model."""
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return worker.medians(_runs, WARM_UP_SECONDS), graphs


def run(build: Path, scratch: Path, names: Sequence[str], failures: FailedRows) -> None:
    """All are prepared at once, and then timed one at a time."""
    fork = multiprocessing.get_context("fork")
    processes = {name: ProcessPoolExecutor(1, fork) for name in names}
    prepared = [
        process.submit(prepare, name, build, scratch) for name, process in processes.items()
    ]
    for future in prepared:
        future.exception()
    print()
    print_header("Model", "torch.compile, ms", "npurt, ms", "Ratio", "torch.compile's graphs")
    ratios = []
    for (name, process), future in zip(processes.items(), prepared, strict=True):
        with failures.row(name):
            future.result()
            times, graphs = process.submit(measure).result()
            speed_up = times["torch"] / times["npurt"]
            # Between several graphs PyTorch runs eagerly, which would flatter the mean.
            if graphs == 1:
                ratios.append(speed_up)
            cells = (number(times[side], 3) for side in ("torch", "npurt"))
            print_cells(name, *cells, ratio(speed_up), str(graphs))
    for process in processes.values():
        process.shutdown()
    if ratios:
        mean = ratio(statistics.geometric_mean(ratios))
        print_cells("**Geometric mean, in one graph**", "", "", f"**{mean}**", "")
