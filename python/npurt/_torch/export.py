"""npurt.from_torch: a model from a program of torch.export."""

from collections.abc import Callable, Sequence

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from npurt._error import Error
from npurt._model import Model
from npurt._options import OptionValue
from npurt._torch import decompositions
from npurt._torch.graph import Value
from npurt._torch.lowering import Lowering, describe_refusals, obstacle, traced
from npurt._torch.port_names import argument_names, result_names
from npurt._torch.registry import traced_dtype
from npurt._torch.size_limits import dim_names, size_conditions, tracing_guards

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def from_torch(program: torch.export.ExportedProgram, /, **options: OptionValue) -> Model:
    """Converts what `torch.export.export` gave. The model holds its own copy of the weights.

    The options are those of `npurt.load`.
    """
    if not isinstance(program, torch.export.ExportedProgram):
        raise Error(
            f"from_torch takes an exported program, not a {type(program).__name__}; "
            "make one with torch.export.export(module, example_inputs)"
        )
    lowering, outputs = lower_program(program)
    return lowering.finish(outputs, options)


def lower_program(
    program: torch.export.ExportedProgram,
    saved_guards: Sequence[sympy.Basic] = (),
    weight_name: Callable[[str], str] = str,
) -> tuple[Lowering, dict[str, Value]]:
    """All but the last step, and the outputs for that."""
    guards, names = tracing_guards(program, saved_guards), dim_names(program)
    program = program.run_decompositions(decompositions.for_export())
    lowering = Lowering()
    lowering.graph.size_names = names
    inputs = _add_inputs(program, lowering, weight_name)
    lowering.graph.native.set_origin("sizes")
    for condition, message in size_conditions(program, guards, inputs, names):
        lowering.graph.require(condition, message)
    lowering.lower(node for node in program.graph.nodes if node.op == "call_function")
    problems = _state_problems(program, weight_name)
    if lowering.refusals:
        problems.append(f"these ops are not supported:\n{describe_refusals(lowering.refusals)}")
    if problems:
        raise Error("cannot convert the program: " + "\nand ".join(problems), "unsupported")
    outputs = _outputs(program, lowering)
    if not outputs:
        raise Error("cannot convert the program: it returns no tensor or number")
    return lowering, outputs


def _add_inputs(
    program: torch.export.ExportedProgram, lowering: Lowering, weight_name: Callable[[str], str]
) -> dict[str, Value]:
    """Adds the weights too, and returns the inputs by name."""
    weights = program.constants | program.state_dict
    nodes = program.graph.find_nodes(op="placeholder")
    names, inputs = argument_names(program), {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        given = weights[spec.target] if spec.kind in _WEIGHTS else traced(node)
        reason = obstacle(given)
        if spec.kind in _WEIGHTS and given._python_dispatch:
            reason = f"a {type(given).__name__} does not hold its elements as a plain tensor does"
        if reason and (node.users or spec.kind == InputKind.USER_INPUT):
            name = weight_name(spec.target) if spec.target else names.get(node.name, node.name)
            raise Error(f"cannot convert the program, because of '{name}': {reason}", "unsupported")
        if spec.kind in _WEIGHTS:
            lowering.add_constant(node, weight_name(spec.target), None if reason else given)
        elif isinstance(spec.arg, ConstantArgument):
            lowering.add_constant(node, node.name, spec.arg.value)
        elif spec.kind == InputKind.USER_INPUT:
            lowering.add_input(node, names[node.name])
            inputs[names[node.name]] = lowering.value(node)
    return inputs


def _state_problems(
    program: torch.export.ExportedProgram, weight_name: Callable[[str], str]
) -> list[str]:
    kinds = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    written = [
        f"'{weight_name(s.target)}'"
        for s in program.graph_signature.output_specs
        if s.kind in kinds
    ]
    if not written:
        return []
    return [
        f"it writes to its own {', '.join(written[:3])}{' and more' if written[3:] else ''}; "
        "call eval() before the export, or make such state an input and an output"
    ]


def _outputs(program: torch.export.ExportedProgram, lowering: Lowering) -> dict[str, Value]:
    """The results, and then the new values of the inputs that the program writes to."""
    names, arguments = iter(result_names(program)), argument_names(program)
    results, updates = {}, {}
    returned = program.graph.output_node().args[0]
    for each, spec in zip(returned, program.graph_signature.output_specs, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates[f"{arguments[spec.target]}_after"] = lowering.value(each)
        elif spec.kind == OutputKind.USER_OUTPUT:
            name = next(names)
            if isinstance(each, Node):
                results[name] = lowering.value(each)
            elif isinstance(each, int | float):
                results[name] = lowering.graph.operand(each, traced_dtype(each))
    for name, value in updates.items():
        while name in results:
            name += "_"
        results[name] = value
    return results
