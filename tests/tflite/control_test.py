"""TFLite's subgraphs, variables, recurrent cells and detectors, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_case import (
    RELU,
    RELU6,
    TANH,
    Model,
    assert_close,
    by_litert,
    by_npurt,
    check,
    check_op,
    f32,
    floats,
    i32,
    refusal,
    whole,
)


def branch(model, name):
    graph = model.subgraph()
    return graph.gives(
        graph.op(name, [graph.input(floats(2, 3)), graph.input(floats(3))], name.title())
    ).index


@pytest.mark.parametrize("cond", [True, False])
@pytest.mark.parametrize("is_constant", [True, False])
def test_if(cond, is_constant):
    model = Model()
    operands = [
        np.array([cond]) if is_constant else model.input(np.array([cond])),
        model.input(floats(2, 3)),
        floats(3),
    ]
    branches = {
        "thenSubgraphIndex": branch(model, "ADD"),
        "elseSubgraphIndex": branch(model, "MUL"),
    }
    check(model.gives(model.op("IF", operands, "If", **branches)))


def test_composite():
    model = Model()
    operands = [model.input(floats(2, 3)), floats(3)]
    fields = {
        "name": "example.sum",
        "decompositionSubgraphIndex": branch(model, "ADD"),
        "compositeAttributes": [0],
    }
    check(model.gives(model.op("STABLEHLO_COMPOSITE", operands, "StableHLOComposite", **fields)))


@pytest.mark.parametrize("trips", [0, 3])
def test_while(trips):
    model, state = Model(), [i32(trips), floats(1, 4), floats(4, 4)]
    cond, body = model.subgraph(), model.subgraph()
    left, _, _ = map(cond.input, state)
    cond.gives(cond.op("GREATER", [left, i32(0)], outputs=[cond.tensor(bool)]))
    left, rows, weights = map(body.input, state)
    product = body.op("FULLY_CONNECTED", [rows, weights, None], "FullyConnected")
    body.gives(
        body.op("SUB", [left, i32(1)], "Sub", [body.tensor(np.int32)]),
        body.op("CONCATENATION", [rows, product], "Concatenation"),
        weights,
    )
    operands = [model.input(state[0]), model.input(state[1]), state[2]]
    results = [model.tensor(array.dtype) for array in state]
    check(
        model.gives(
            model.op(
                "WHILE",
                operands,
                "While",
                results,
                condSubgraphIndex=cond.index,
                bodySubgraphIndex=body.index,
            )
        )
    )


@pytest.mark.parametrize("start", [np.zeros((2, 3), np.float32), floats(2, 3)])
def test_a_variable_is_state(start):
    def handle(graph):
        return graph.op(
            "VAR_HANDLE",
            [],
            "VarHandle",
            [graph.tensor("resource")],
            container="",
            sharedName="sum",
        )

    model = Model()
    once = model.subgraph()
    once.op("ASSIGN_VARIABLE", [handle(once), start], outputs=[])
    model.op("CALL_ONCE", [], "CallOnce", [], initSubgraphIndex=once.index)
    variable = handle(model)
    before = model.op("READ_VARIABLE", [variable], outputs=[model.tensor(shape=[2, 3])])
    model.op(
        "ASSIGN_VARIABLE",
        [variable, model.op("ADD", [before, model.input(floats(2, 3))], "Add")],
        outputs=[],
    )
    after = model.op("READ_VARIABLE", [variable], outputs=[model.tensor(shape=[2, 3])])
    check(
        model.gives(before, after),
        [floats(2, 3, seed=1)],
        [floats(2, 3, seed=2)],
        may_be_open=False,
    )


def memory(model, *sizes):
    return model.tensor(shape=sizes, isVariable=True)


def check_three_runs(model, result):
    shape = model.arrays[0].shape
    check(
        model.gives(result), [floats(*shape, seed=1)], [floats(*shape, seed=2)], may_be_open=False
    )


CELLS = 4


def gates(parts, seed, *sizes, count=4):
    return [
        None if gate == 0 and "coupled" in parts else floats(*sizes, seed=seed + gate)
        for gate in range(count)
    ]


def lstm_weights(parts, seed=0):
    outputs = 3 if "projection" in parts else CELLS
    projection = [floats(outputs, CELLS, seed=seed), floats(outputs, seed=seed)]
    return [
        *gates(parts, seed + 10, CELLS, 5),
        *gates(parts, seed + 20, CELLS, *[outputs] * ("diagonal" not in parts)),
        *(gates(parts, seed + 30, CELLS, count=3) if "peepholes" in parts else [None] * 3),
        *gates(parts, seed + 40, CELLS),
        *(projection if "projection" in parts else [None] * 2),
    ]


def lstm_memories(model, parts):
    return [memory(model, 2, 3 if "projection" in parts else CELLS), memory(model, 2, CELLS)]


@pytest.mark.parametrize("parts", ["", "coupled peepholes", "projection norms peepholes"])
@pytest.mark.parametrize("sizes", [(2, 5), (7, 2, 5), (2, 7, 5)])
def test_lstm(parts, sizes):
    model = Model()
    operands = [
        model.input(floats(*sizes)),
        *lstm_weights(parts),
        *lstm_memories(model, parts),
        *(gates(parts, 50, CELLS) if "norms" in parts else [None] * 4),
    ]
    fields = {"fusedActivationFunction": TANH, "cellClip": 0.8, "projClip": 0.9}
    if len(sizes) == 2:
        result = model.op("LSTM", operands, "LSTM", **fields)
    else:
        result = model.op(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            operands,
            "UnidirectionalSequenceLSTM",
            timeMajor=sizes[0] == 7,
            **fields,
        )
    check_three_runs(model, result)


def test_lstm_with_diagonal_recurrent_weights():
    model = Model()
    operands = [model.input(floats(2, 7, 5)), *lstm_weights("diagonal"), *lstm_memories(model, "")]
    fields = {"fusedActivationFunction": TANH, "diagonalRecurrentTensors": True}
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    check_three_runs(model, model.op(name, operands, "UnidirectionalSequenceLSTM", **fields))


@pytest.mark.parametrize("parts", ["", "coupled peepholes", "projection", "norms"])
@pytest.mark.parametrize("scale", [0.004, 0.03])
def test_quantized_lstm(parts, scale):
    """With the larger weights, the gates' sums saturate."""
    model = Model()
    cells, width = 24, 7 if "projection" in parts else 24
    x_scale, hidden, outputs = 0.02, (1 / 200, 3), (1 / 200, 3)
    if "projection" in parts:
        hidden = (1 / 400, 0)  # It saturates, and LiteRT would negate its zero point.

    def for_gates(dtype, scale, most, seed, *sizes, count=4):
        stored = [whole(dtype, *sizes, low=-most, high=most, seed=seed + i) for i in range(count)]
        tensors = [model.constant(array, (scale, 0)) for array in stored]
        return [None, *tensors[1:]] if "coupled" in parts else tensors

    has_norms = "norms" in parts
    bias_scale = 2**-25 if has_norms else scale * x_scale
    projection = model.constant(whole(np.int8, width, cells, low=-127), (0.002, 0))
    operands = [
        model.input(whole(np.int8, 2, 3, 15), (x_scale, -5)),
        *for_gates(np.int8, scale, 127, 10, cells, 15),
        *for_gates(np.int8, scale, 127, 20, cells, width),
        *(
            for_gates(np.int16, 2**-15, 32767, 30, cells, count=3)
            if "peep" in parts
            else [None] * 3
        ),
        *for_gates(np.int32, bias_scale, int(1 / bias_scale), 40, cells),
        projection if "projection" in parts else None,
        None,
        model.tensor(np.int8, [2, width], outputs, isVariable=True),
        model.tensor(np.int16, [2, cells], (2**-12, 0), isVariable=True),
        *(for_gates(np.int16, 2**-15, 32767, 50, cells) if has_norms else [None] * 4),
    ]
    result = model.tensor(np.int8, grid=outputs)
    fields = {"fusedActivationFunction": TANH, "cellClip": 1.5}
    model.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "UnidirectionalSequenceLSTM", [result], **fields
    )
    model.saved.operators[-1].intermediates = [
        *(
            model.tensor(np.int16, grid=(2**-13, 0)) if has_norms else model.tensor()
            for _ in range(4)
        ),
        model.tensor(np.int8, grid=hidden),
    ]
    check(model.gives(result), steps=1, may_be_open=False)


def check_both_ways(model, name, operands, sizes, is_merged, **fields):
    results = [model.tensor() for _ in range(1 if is_merged else 2)]
    fields |= {"timeMajor": sizes[0] == 7, "mergeOutputs": is_merged}
    model.op(name, operands, f"BidirectionalSequence{name.split('_')[-1]}", results, **fields)
    later = [floats(*array.shape, seed=9 + i) for i, array in enumerate(model.arrays)]
    check(model.gives(results), later, may_be_open=False)


BOTH_WAYS = [((7, 2, 5), True), ((2, 7, 5), False)]


@pytest.mark.parametrize("parts", ["", "coupled weighted", "projection peepholes second"])
@pytest.mark.parametrize(("sizes", "is_merged"), BOTH_WAYS)
def test_bidirectional_lstm(parts, sizes, is_merged):
    """A second input is weighted, or else it is the backward direction's only one."""
    model = Model()
    is_weighted = "weighted" in parts
    operands = [
        model.input(floats(*sizes)),
        *lstm_weights(parts),
        *lstm_weights(parts, 100),
        *lstm_memories(model, parts),
        *lstm_memories(model, parts),
        model.input(floats(*sizes, seed=1)) if is_weighted or "second" in parts else None,
        *(gates(parts, 60, CELLS, 5) + gates(parts, 70, CELLS, 5) if is_weighted else [None] * 8),
    ]
    fields = {"fusedActivationFunction": TANH, "cellClip": 0.8, "projClip": 0.9}
    check_both_ways(model, "BIDIRECTIONAL_SEQUENCE_LSTM", operands, sizes, is_merged, **fields)


@pytest.mark.parametrize(("second", "activation"), [("", TANH), ("weighted", RELU), ("own", RELU6)])
@pytest.mark.parametrize(("sizes", "is_merged"), BOTH_WAYS)
def test_bidirectional_rnn(second, activation, sizes, is_merged):
    model = Model()
    operands = [model.input(floats(*sizes))]
    for units in (4, 3):
        operands += [floats(units, 5), floats(units, units) / 3, floats(units)]
        operands.append(memory(model, 2, units))
    operands.append(model.input(floats(*sizes, seed=1)) if second else None)
    operands += [floats(units, 5, seed=1) if second == "weighted" else None for units in (4, 3)]
    fields = {"fusedActivationFunction": activation}
    if second == "own" and sizes[0] != 7:
        result = model.op("BIDIRECTIONAL_SEQUENCE_RNN", operands)
        assert "must be time-major" in refusal(model.gives(result).serialized())
        return
    check_both_ways(model, "BIDIRECTIONAL_SEQUENCE_RNN", operands, sizes, is_merged, **fields)


@pytest.mark.parametrize("sizes", [(2, 5), (7, 2, 5), (2, 7, 5)])
def test_rnn(sizes):
    model = Model()
    operands = [
        model.input(floats(*sizes)),
        floats(4, 5),
        floats(4, 4) / 3,
        floats(4),
        memory(model, 2, 4),
    ]
    if len(sizes) == 2:
        result = model.op("RNN", operands, "RNN", fusedActivationFunction=TANH)
    else:
        result = model.op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            operands,
            "SequenceRNN",
            timeMajor=sizes[0] == 7,
            fusedActivationFunction=RELU,
        )
    check_three_runs(model, result)


def test_svdf():
    model = Model()
    operands = [
        model.input(floats(2, 5)),
        floats(6, 5),
        floats(6, 2),
        floats(3),
        memory(model, 2, 12),
    ]
    check_three_runs(
        model, model.op("SVDF", operands, "SVDF", rank=2, fusedActivationFunction=RELU)
    )


def test_quantized_svdf_saturates_its_memory_and_has_no_activation():
    model = Model()
    operands = [
        model.input(whole(np.int8, 2, 5), (0.02, 3)),
        model.constant(whole(np.int8, 6, 5, low=-127), (0.01, 0)),
        model.constant(whole(np.int16, 6, 2, low=-999, high=999), (0.001, 0)),
        model.constant(whole(np.int32, 3, low=-999, high=999), (5e-8, 0)),
        model.tensor(np.int16, [2, 12], (5e-5, 0), isVariable=True),
    ]
    result = model.tensor(np.int8, grid=(0.04, -2))
    model.op("SVDF", operands, "SVDF", [result], rank=2, fusedActivationFunction=RELU)
    check(model.gives(result), [whole(np.int8, 2, 5, seed=1)], steps=1, may_be_open=False)


@pytest.mark.parametrize("most", [3, 40])
def test_non_max_suppression(most):
    corners = f32(whole(np.int32, 30, 2, low=0, high=4))
    operands = [np.hstack([corners, corners + 3]), floats(30), i32(most), f32(0.5), f32(-0.5)]
    check_op("NON_MAX_SUPPRESSION_V4", operands, dtypes=[np.int32] * 2, inputs=2)
    check_op(
        "NON_MAX_SUPPRESSION_V5",
        [*operands, f32(0)],
        dtypes=[np.int32, np.float32, np.int32],
        inputs=2,
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_classes_per_detection": 2}, {"use_regular_nms": True, "detections_per_class": 4}],
)
@pytest.mark.parametrize("least_score", [-1.0, 2.0, 9.0])
def test_detection_post_process(settings, least_score):
    options = {
        **{"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3},
        **{"nms_score_threshold": least_score, "nms_iou_threshold": 0.3},
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
        **settings,
    }
    model = Model()
    operands = [
        model.input(floats(1, 50, 4)),
        model.input(floats(1, 50, 4, seed=1)),
        np.abs(floats(50, 4)) + 0.5,
    ]
    results = [model.tensor() for _ in range(4)]
    model.op(
        "TFLite_Detection_PostProcess",
        operands,
        outputs=results,
        custom=bytes(flexbuffers.Dumps(options)),
    )
    content = model.gives(results).serialized()
    (own,), (theirs,) = by_npurt(content, [model.arrays]), by_litert(content, [model.arrays])
    # Behind the boxes that it finds, LiteRT leaves what was in its memory.
    for rows in theirs[:3]:
        rows[:, int(theirs[3][0]) * options["max_classes_per_detection"] :] = 0
    for actual, expected in zip(own, theirs, strict=True):
        assert_close(actual, expected)
