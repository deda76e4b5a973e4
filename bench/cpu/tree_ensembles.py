#!/usr/bin/env python3
"""Times ensembles of decision trees beside ONNX Runtime, and prints a Markdown table.

The trees are random, in the shapes that training gives. The two runtimes take turns, and their
outputs are checked against each other. Times are medians, and hold the cost of a call. A single row
is the same in each run, so ONNX Runtime's branches are predicted better than they would be in use.

Exit status: 0 if every case ran and met the target, 1 if not, 2 on wrong usage.
"""

import heapq
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.cpu.single_ops import milliseconds, parse_arguments
from bench.lib.runtimes import Job
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict

ROWS = (1, 10_000)
# For ONNX Runtime's time over npurt's.
TARGET = 1.0


@dataclass(frozen=True)
class Ensemble:
    name: str
    trees: int
    leaves: int
    features: int
    # Whether a tree grows level by level, as XGBoost's do, and not leaf by leaf.
    is_level_wise: bool = False
    classes: int = 0  # 0 for a regressor.
    # Whether each leaf has a weight for every class. In boosting, a tree serves one.
    is_forest: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.trees} of {self.leaves} leaves, {self.features} features"

    def write(self, path: Path) -> None:
        rng = np.random.default_rng(0)
        lists: dict[str, list[Any]] = defaultdict(list)
        for tree in range(self.trees):
            self._grow(tree, rng, lists)
        attributes: dict[str, Any] = {"n_targets": 1}
        op, results = "TreeEnsembleRegressor", ["y"]
        if self.classes:
            op, results = "TreeEnsembleClassifier", ["label", "y"]
            attributes = {"classlabels_int64s": range(self.classes)}
            if not self.is_forest:
                attributes["post_transform"] = "SOFTMAX" if self.classes > 2 else "LOGISTIC"
        attributes |= lists
        graph = helper.make_graph(
            [helper.make_node(op, ["x"], results, domain="ai.onnx.ml", **attributes)],
            self.name,
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", self.features])],
            [helper.make_empty_tensor_value_info(name) for name in results],
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
        onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)

    def _grow(self, tree: int, rng: np.random.Generator, lists: dict[str, list[Any]]) -> None:
        """Each split cuts its own cell of the unit cube, so that rows reach every leaf."""
        splits = {}
        cells: list[tuple[float, int, dict[int, tuple[float, float]]]] = [(0, 0, {})]
        for left in range(1, 2 * self.leaves - 1, 2):
            turn, node, cell = heapq.heappop(cells)
            feature = int(rng.integers(self.features))
            low, high = cell.get(feature, (0.0, 1.0))
            value = low + (high - low) * rng.uniform(0.1, 0.9)
            splits[node] = (feature, value, left, left + 1)
            for child, side in (left, (low, value)), (left + 1, (value, high)):
                wait = 1 if self.is_level_wise else rng.exponential()
                heapq.heappush(cells, (turn + wait, child, cell | {feature: side}))
        for node in range(2 * self.leaves - 1):
            fields = ("treeids", "nodeids", "modes", "featureids", "values")
            mode = "BRANCH_LEQ" if node in splits else "LEAF"
            entries = (tree, node, mode, *splits.get(node, (0, 0.0, 0, 0)))
            for field, entry in zip((*fields, "truenodeids", "falsenodeids"), entries, strict=True):
                lists[f"nodes_{field}"].append(entry)
            for target, weight in () if node in splits else self._weights(tree, rng):
                vote = {"treeids": tree, "nodeids": node, "ids": target, "weights": weight}
                for field, entry in vote.items():
                    lists[f"{'class' if self.classes else 'target'}_{field}"].append(entry)

    def _weights(self, tree: int, rng: np.random.Generator) -> list[tuple[int, float]]:
        # Multiples of a power of two add up exactly, so that both runtimes break ties alike.
        if self.is_forest:
            return list(enumerate(rng.multinomial(2, [1 / self.classes] * self.classes) / 256))
        return [(tree % self.classes if self.classes > 2 else 0, rng.integers(-99, 99) / 1024)]


ENSEMBLES = [
    Ensemble("one tree", 1, 2000, 30),
    Ensemble("one tree, wide rows", 1, 2000, 784),
    Ensemble("small boosting", 20, 8, 10, is_level_wise=True),
    Ensemble("boosting, depth 6", 100, 64, 30, is_level_wise=True),
    Ensemble("boosting, depth 8, 2 classes", 500, 256, 100, is_level_wise=True, classes=2),
    Ensemble("boosting by leaves", 1000, 31, 50),
    Ensemble("boosting by leaves, wide rows", 100, 31, 2000),
    Ensemble("boosting, 10 classes", 1000, 31, 64, classes=10),
    Ensemble("forest", 100, 3000, 20),
    Ensemble("forest, 10 classes", 100, 500, 64, classes=10, is_forest=True),
]


def main() -> int:
    args, cases = parse_arguments(__doc__, ENSEMBLES)
    if args.list:
        print(*cases, sep="\n")
        return 0
    titles = "npurt, ms", "ONNX Runtime, ms", "Ratio", f"{TARGET} or more"
    print_header("Trees", "Rows", "Threads", *titles)
    failures = FailedRows()
    all_met = True
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.onnx")
            case.write(model)
            for rows in ROWS:
                inputs = {"x": np.random.default_rng(1).random((rows, case.features), np.float32)}
                for threads in args.threads:
                    job = Job(
                        model, inputs, threads, args.build.resolve(), Path(folder), {"rows": rows}
                    )
                    with failures.row(case, rows, threads):
                        ours, theirs = milliseconds(job, args.seconds)
                        met = theirs / ours >= TARGET
                        all_met &= met
                        times = number(ours, 3), number(theirs, 3)
                        print_cells(case, rows, threads, *times, ratio(theirs / ours), verdict(met))
    return failures.exit_status or int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
