"""Takes out of a saved program whatever PyTorch would run as code.

Its loader passes formulas to `eval`, writes names into the source that it compiles, imports the
modules that trees name, follows a weight's name through any of Python's attributes, and calls any
op. So each text must be of a harmless kind, or is replaced or dropped.
"""

import ast
import importlib
import json
import re
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions as size_functions

from npurt._error import Error

Json = Any

# Without quotes, brackets, operators or line ends.
_PLAIN = re.compile(r"[\w.:/@ -]*")
_NUMBER_OPS = re.compile(
    r"_operator\.(add|and_|eq|floordiv|ge|getitem|gt|le|lshift|lt|mod|mul|ne|neg|or_|pos|pow|rshift"
    r"|sub|truediv)|math\.(ceil|floor|trunc)|torch\._?sym_\w+"
)
_BLOCKS = re.compile(r"torch\.ops\.higher_order\.wrap_with_(autocast|set_grad_enabled)")
_TENSOR_OPS = re.compile(r"torch\.ops\.(aten|prims|torchvision)\.(\w+)\.(\w+)")
_FORMULA_WORDS = frozenset(
    """Abs Add And Equality ExprCondPair Float GreaterThan Integer LessThan Max Min Mul Not Or
    Piecewise Pow Rational StrictGreaterThan StrictLessThan Symbol Unequality ceiling false floor oo
    true""".split()  # noqa: SIM905
) | {
    name
    for name, kind in vars(size_functions).items()
    if isinstance(kind, type) and issubclass(kind, sympy.Basic)
}
_DROPPED = {"metadata": {}, "guards_code": [], "verifiers": ["TRAINING"], "torch_version": ""}
# Their keys are the program's own names, and say nothing of the values.
_BY_NAME = ("as_string_to_argument", "range_constraints")
_WEIGHT_NAMES = ("buffer_name", "custom_obj_name", "parameter_name", "tensor_constant_name")
_ALIAS = "saved_"
_GPUS = ("cuda", "mps", "xpu")


def untrusted(problem: str) -> Error:
    return Error(
        f"{problem}; if you trust the file, use npurt.from_torch(torch.export.load(path))",
        "unsupported",
    )


def _check_plain(text: str) -> str:
    if not _PLAIN.fullmatch(text):
        raise untrusted(f"PyTorch could run the name {text[:80]!r} as code")
    return text


def _alias(name: str) -> str:
    """A name for a weight or a block, which is no attribute of any module and has no dot."""
    return _ALIAS + _check_plain(name).encode().hex()


def saved_name(name: str) -> str:
    """What the file calls a weight of its vetted program. Tracing may have added others."""
    found = re.fullmatch(f"{_ALIAS}((?:[0-9a-f]{{2}})*)", name)
    return bytes.fromhex(found[1]).decode() if found else name


def _is_formula(node: ast.AST) -> bool:
    """Whether it is as `sympy.srepr` writes sizes. A text elsewhere would be evaluated in turn."""
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.Name(id=word):
            return word in _FORMULA_WORDS
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_formula(operand)
        case ast.Call(func=ast.Name(id="Symbol" | "Float"), args=[ast.Constant(value=str(text))]):
            options = (each.value for each in node.keywords)
            return bool(re.fullmatch(r"[\w.+-]+", text)) and all(map(_is_formula, options))
        case ast.Call(func=function, args=arguments, keywords=[]):
            return isinstance(function, ast.Name) and all(map(_is_formula, [function, *arguments]))
    return False


def _is_harmless_op(target: str) -> bool:
    if _NUMBER_OPS.fullmatch(target) or _BLOCKS.fullmatch(target):
        return True
    if not (found := _TENSOR_OPS.fullmatch(target)):
        return False
    library, name, overload = found.groups()
    if library == "torchvision":
        importlib.import_module(library)
    op = getattr(getattr(getattr(torch.ops, library), name, None), overload, None)
    # TorchScript's builtins have no kernel. A few ops read or write files.
    return (
        isinstance(op, torch._ops.OpOverload)
        and (torch._C._dispatch_has_kernel(op.name()) or name.startswith("sym_"))
        and all(argument.name != "filename" for argument in op._schema.arguments)
    )


def _plain_tree(tree: Json, fields: Json) -> Json:
    """The same leaves in tuples and dicts, which need no class and keep the ports' names."""
    if tree["type"] is None:
        return {"type": None, "context": None, "children_spec": []}
    children = [_plain_tree(child, fields) for child in tree["children_spec"]]
    context = tree["context"]
    if tree["type"] == "collections.namedtuple":
        keys = fields.get(context, {}).get("field_names")
    elif isinstance(context, dict):
        keys = context.get("dict_context")
    else:
        keys = json.loads(context) if str(context).startswith("[") else None
    if keys and isinstance(keys[0], list):  # A dataclass: its fields, and those that are None.
        keys = keys[0]
    if keys is None or len(keys) != len(children) or any(type(k) not in (int, str) for k in keys):
        return {"type": "builtins.tuple", "context": "null", "children_spec": children}
    for key in keys:
        _check_plain(str(key))
    return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}


class _Vetter:
    def __init__(self, tuple_fields: Json) -> None:
        self._tuple_fields = tuple_fields
        self.foreign_ops: set[str] = set()

    def vet(self, value: Json, key: str = "", in_node: bool = False) -> Json:
        if key == "expr_str":
            value = str(value)
        if isinstance(value, list):
            return [self.vet(each, key, in_node or key == "nodes") for each in value]
        if isinstance(value, str):
            return self._vet_text(value, key, in_node)
        if not isinstance(value, dict):
            return value
        if key in ("device", "as_device") and value.get("type") in _GPUS:
            return {"type": "cpu", "index": None}
        if key == "as_graph":
            value = value | {"name": _alias(value["name"])}
        if key == "config":
            return {_alias(name): self.vet(each) for name, each in value.items()}
        if key.endswith("_values") or key in _BY_NAME:
            return {_check_plain(name): self.vet(each, "", in_node) for name, each in value.items()}
        return {
            name: _DROPPED[name]
            if name in _DROPPED
            else self.vet(each, _check_plain(name), in_node)
            for name, each in value.items()
        }

    def _vet_text(self, text: str, key: str, in_node: bool) -> str:
        if key in ("target", "as_operator"):
            if not _is_harmless_op(text):
                self.foreign_ops.add(text)
        elif key == "expr_str":
            # SymPy drops line ends before it parses.
            if not text.isprintable() or not _is_formula(ast.parse(text, mode="eval").body):
                raise untrusted(f"PyTorch could run the formula {text[:80]!r} as code")
        elif key in ("in_spec", "out_spec"):
            protocol, tree = json.loads(text)
            return json.dumps([int(protocol), _plain_tree(tree, self._tuple_fields)])
        elif key in _WEIGHT_NAMES:
            return _alias(text)
        elif key in ("name", "as_name", "forward_arg_names"):
            if text and not text.isidentifier():
                raise untrusted(f"PyTorch could run the name {text[:80]!r} as code")
        elif not (in_node and key in ("as_string", "as_strings")):  # An op's are quoted.
            _check_plain(text)
        return text


def vetted(document: Json) -> Json:
    """A program, or a list of its weights."""
    vetter = _Vetter(document.get("graph_module", {}).get("treespec_namedtuple_fields", {}))
    result = vetter.vet(document)
    if vetter.foreign_ops:
        ops = ", ".join(repr(op.removeprefix("torch.ops.")) for op in sorted(vetter.foreign_ops))
        raise Error(f"these ops are not supported: {ops}", "unsupported")
    return result
