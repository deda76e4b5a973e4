"""Holds the opsets, inputs and attributes that npurt accepts to ONNX's own definitions."""

import re
import unittest

import commands
from model_case import ModelCase, floats, giving, np, onnx, parse

NEWEST = onnx.defs.onnx_opset_version()
OPSETS = range(7, NEWEST + 1)
MANY = 100


def documented_attributes():
    page = (commands.ROOT / "docs/operators.md").read_text()
    table = page.split("## ONNX's default domain")[1].split("##")[0]
    rows = re.findall(r"^\| (\w+) \|([^|]*)\|", table, re.MULTILINE)
    return {op: set(names.split()) for op, names in rows if onnx.defs.has(op)}


ATTRIBUTES = documented_attributes()


def schemas(opset):
    found = [onnx.defs.get_schema(op, opset) for op in ATTRIBUTES if onnx.defs.has(op, opset)]
    return [schema for schema in found if not schema.deprecated]


class Versions(ModelCase):
    def refused_for(self, reason, opset, nodes):
        """`nodes` gives each name's op, number of inputs and attributes. Gives the names."""
        model = parse("g (float x) => () {}", opset)
        for name, (op, inputs, attributes) in nodes.items():
            given = dict.fromkeys(attributes, 0)
            model.graph.node.append(onnx.helper.make_node(op, ["x"] * inputs, [name], **given))
            model.graph.output.add(name=name)
        lines = re.findall(rf"^ +('.*'): .*(?:{reason})", self.assert_refused(model), re.MULTILINE)
        return set(re.findall(r"'([\w.]+)'", " ".join(lines)))

    def test_every_input_and_attribute_of_an_opset_is_known(self):
        for opset in OPSETS:
            nodes = {s.name: (s.name, min(s.max_input, MANY), s.attributes) for s in schemas(opset)}
            reasons = "takes at most|exists only|only up to opset|attributes? '.* not supported"
            # These hold strings.
            strings = {"Constant", "TfIdfVectorizer"}
            self.assertEqual(self.refused_for(reasons, opset, nodes) - strings, set(), opset)

    def test_an_input_too_many_is_refused(self):
        for opset in OPSETS:
            nodes = {
                s.name: (s.name, s.max_input + 1, []) for s in schemas(opset) if s.max_input < MANY
            }
            self.assertEqual(self.refused_for("takes at most", opset, nodes), nodes.keys(), opset)

    def test_an_attribute_of_another_opset_is_refused(self):
        for opset in OPSETS:
            nodes = {
                f"{schema.name}.{name}": (schema.name, 0, [name])
                for schema in schemas(opset)
                for name in ATTRIBUTES[schema.name] - schema.attributes.keys()
            }
            self.assertEqual(self.refused_for("exists only", opset, nodes), nodes.keys(), opset)

    def test_an_unchecked_opset_is_refused(self):
        model = parse("g (float[4] x) => (float[4] y) { y = Softmax(x) }", NEWEST + 1)
        self.assert_refused(model, "Softmax", f"only up to opset {NEWEST}")

    def test_onnx_runtimes_ops_are_the_same_in_any_opset(self):
        text = "g (float[4] x) => (float[4] y) { y = com.microsoft.QuickGelu<alpha = 1.0>(x) }"
        model, x = parse(text, domains=', "com.microsoft": 1000'), floats(4)
        self.assert_agrees(model, [x], oracle=giving(x / (1 + np.exp(-x))))


if __name__ == "__main__":
    unittest.main()
