"""What the converter reports of a TFLite detector."""

import json

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_case import Model, floats, succeed


@pytest.mark.parametrize("is_regular", [False, True])
def test_a_detector_is_measured_before_its_suppression(is_regular, tmp_path):
    options = {"max_detections": 100, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {
        "nms_score_threshold": -1.0,
        "nms_iou_threshold": 0.3,
        "use_regular_nms": is_regular,
    }
    options |= dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 10.0)
    model = Model()
    features = model.input(floats(1, 400, 64))
    heads = [
        model.op(
            "FULLY_CONNECTED",
            [features, floats(4, 64, seed=seed) / 8],
            "FullyConnected",
            keepNumDims=True,
        )
        for seed in (1, 2)
    ]
    results = [model.tensor() for _ in range(4)]
    model.op(
        "TFLite_Detection_PostProcess",
        [*heads, np.abs(floats(400, 4)) + 0.5],
        outputs=results,
        custom=bytes(flexbuffers.Dumps(options)),
    )
    (tmp_path / "m.tflite").write_bytes(model.gives(results).serialized())
    flags = "-o", tmp_path / "m.fb", "--weights", "int8", "--group-size", "32", "--json"
    report = json.loads(succeed("npu-convert", tmp_path / "m.tflite", *flags))
    errors = report["output_error"]["outputs"]
    assert [error["name"].endswith("before its decision") for error in errors] == [True] * 4
    assert all(0.001 < error["relative"] < 0.02 for error in errors), errors
