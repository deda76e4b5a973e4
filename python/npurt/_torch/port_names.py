"""What the inputs and outputs of an exported program are called in its model."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree


def _key_text(key: object) -> str:
    fields = (getattr(key, field) for field in ("key", "idx", "name") if hasattr(key, field))
    return str(next(fields, key))


def _leaf_paths(spec: pytree.TreeSpec) -> list[list[str]]:
    """The keys that lead to each leaf. Empty where they cannot be found."""
    try:
        # Flattening takes any leaves, but a class may check them or lack keys.
        tree = pytree.tree_unflatten([torch.empty(0)] * spec.num_leaves, spec)
        return [list(map(_key_text, path)) for path, _ in pytree.tree_flatten_with_path(tree)[0]]
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return []


def _are_distinct(names: list[str], count: int) -> bool:
    return len(set(names)) == len(names) == count


def argument_names(program: ExportedProgram) -> dict[str, str]:
    """For each placeholder of an argument, its spelling in `forward`, such as `X` or `xs_1`.

    The placeholder's own name is in lower case, and keeps only letters and digits.
    """
    specs = program.graph_signature.input_specs
    placeholders = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
    parameters = program.module_call_graph[0].signature.forward_arg_names
    # The tree is (args, kwargs).
    names = [
        "_".join([parameters[int(key)] if group == "0" else key, *inner])
        for group, key, *inner in (_leaf_paths(program.call_spec.in_spec) if parameters else [])
    ]
    is_usable = _are_distinct(names, len(placeholders))
    return dict(zip(placeholders, names if is_usable else placeholders, strict=True))


def result_names(program: ExportedProgram) -> list[str]:
    """The path to each leaf of the result: `output`, `output_1`, `logits` or `boxes.0`."""
    count = program.call_spec.out_spec.num_leaves
    paths = map(".".join, _leaf_paths(program.call_spec.out_spec))
    names = [f"output_{path}" if path[:1].isdigit() else path or "output" for path in paths]
    return names if _are_distinct(names, count) else [f"output_{i}" for i in range(count)]
