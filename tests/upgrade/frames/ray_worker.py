"""What a worker of the old release's ray_batch.py does, without a cluster."""

import pickle
import runpy
from pathlib import Path

import numpy as np

import npurt

example = runpy.run_path("apps/examples/ray_batch.py")
model = pickle.loads(pickle.dumps(npurt.load("model.fb", threads=1)))
predictor = example["Predictor"](model, Path("model.fb").resolve())
results = predictor({"input": np.load("input.npy"), "row": np.arange(1)})
assert np.allclose(results["result"], np.load("scores.npy"), 1e-3, 1e-4)
