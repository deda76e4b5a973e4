"""Batch inference with Ray Data. The model goes to each worker as a pickle.

The pickle of a .fb model names its file, so the workers of one host map the same pages:

    python ray_batch.py model.fb inputs.npy -o results.npy --workers 2 --check
"""

import argparse
import os
import re
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import npurt

Batch = dict[str, Any]


class Predictor:
    """Ray makes one in each worker, and calls it with each batch."""

    def __init__(self, model: npurt.Model, path: Path) -> None:
        self.model = model
        self.path = path

    def __call__(self, batch: Batch) -> Batch:
        result = self.model.run(batch["input"])[0]
        resident, share = mapped_kibibytes(self.path)
        notes = {"batch": batch["row"][0], "pid": os.getpid(), "resident": resident, "share": share}
        columns = {name: np.full(len(result), value) for name, value in notes.items()}
        return {"row": batch["row"], "result": result, **columns}


def mapped_kibibytes(path: Path) -> tuple[int, int]:
    """How much of the file this process has in memory, and its share of that among all who do."""
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text())
    own = "\n".join(text for text in mappings if text.partition("\n")[0].endswith(f" {path}"))
    resident, share = (
        sum(map(int, re.findall(rf"\n{key}: +(\d+)", own))) for key in ("Rss", "Pss")
    )
    return resident, share


@contextmanager
def cluster(address: str | None, workers: int) -> Iterator[None]:
    """Joins the cluster at `address`, or starts one that keeps to the loopback interface."""
    with tempfile.TemporaryDirectory() as home:
        if address is None:
            # With usage statistics off, Ray still asks the clouds' metadata servers where it
            # runs, unless its home holds a cluster configuration.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ.update(
                PYTHONUSERBASE=site.getuserbase(),
                HOME=home,
                RAY_USAGE_STATS_ENABLED="0",
                RAY_USAGE_STATS_REPORT_URL="",
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, this means loopback.
            )
        import ray  # It reads the environment as it is imported.

        if address is None:
            ray.init("local", num_cpus=workers, include_dashboard=False)
        else:
            ray.init(address)
        try:
            yield
        finally:
            ray.shutdown()


def predict(model: npurt.Model, inputs: np.ndarray, flags: argparse.Namespace) -> list[Batch]:
    import ray

    items = [{"row": row, "input": array} for row, array in enumerate(inputs)]
    dataset = ray.data.from_items(items, override_num_blocks=-(-len(items) // flags.batch))
    results = dataset.map_batches(
        Predictor,
        fn_constructor_args=(model, flags.model.resolve()),
        batch_size=flags.batch,
        compute=ray.data.ActorPoolStrategy(size=flags.workers),
        num_cpus=1,
    )
    return sorted(results.take_all(), key=lambda row: row["row"])


def matches_one_process(model: npurt.Model, inputs: np.ndarray, rows: list[Batch]) -> bool:
    """Runs the batches that Ray formed, as a batch's size may change how sums round."""
    batches: dict[int, list[Batch]] = {}
    for row in rows:
        batches.setdefault(row["batch"], []).append(row)
    return len(rows) == len(inputs) and all(
        np.array_equal(
            model.run(inputs[[row["row"] for row in batch]])[0],
            [row["result"] for row in batch],
            equal_nan=True,
        )
        for batch in batches.values()
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path, help="with one input, whose first size is open")
    parser.add_argument("inputs", type=Path, help="a .npy file with a row for each input")
    parser.add_argument("-o", "--output", type=Path, help="for the rows of the first output")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--address", help="of a running cluster, whose hosts all have the model")
    parser.add_argument("--check", action="store_true", help="compare with a run in this process")
    flags = parser.parse_args()

    model = npurt.load(flags.model, threads=1)
    inputs = np.load(flags.inputs)
    with cluster(flags.address, flags.workers):
        rows = predict(model, inputs, flags)

    for pid in sorted({row["pid"] for row in rows}):
        own = [row for row in rows if row["pid"] == pid]
        last = own[-1]
        print(f"worker {pid}: {len(own)} rows; of the model's file, ", end="")
        print(f"Rss {last['resident']} kB and Pss {last['share']} kB")
    if flags.output:
        np.save(flags.output, np.stack([row["result"] for row in rows]))
    if flags.check:
        if not matches_one_process(model, inputs, rows):
            sys.exit("the results differ from one process's")
        print("the results equal one process's, to the bit")


if __name__ == "__main__":
    main()
