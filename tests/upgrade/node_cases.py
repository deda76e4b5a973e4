"""ONNX's node tests, as far as the old release takes them."""

import node_tests
from model_case import as_tensor, onnx
from stored_files import Case


def with_constants(model, inputs):
    """All inputs but the first become weights, which the converter lays out and folds."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for port, array in zip(model.graph.input[1:], inputs[1:], strict=False):
        weight = result.graph.initializer.add()
        weight.CopyFrom(as_tensor(array))
        weight.name = port.name
    del result.graph.input[1:]
    return result


def cases(old):
    for test in node_tests.selected_cases():
        inputs, outputs = zip(*test.data_sets, strict=True)
        yield Case(test.name, test.model, inputs, expected=outputs, may_be_refused=True)
        # An expanded test spells its op in simpler ones, which have tests of their own.
        if "_expanded" not in test.name and len(inputs[0]) > 1:
            model, first = with_constants(test.model, inputs[0]), [inputs[0][:1]]
            name = f"{test.name}.constants"
            yield Case(name, model, first, expected=outputs[:1], may_be_refused=True)
