"""Activations that are no single core op, or that PyTorch would spell out at greater cost."""

from npurt._torch.graph import Graph, Value
from npurt._torch.registry import FLOATS, NUMBERS, Rule, lowers


@lowers("relu", dtypes=NUMBERS)
def relu(g: Graph, x: Value) -> Value:
    return x.maximum(0)


@lowers("gelu", Rule.WIDEN, FLOATS)
def gelu(g: Graph, x: Value, approximate: str) -> Value:
    return x.apply("GeluTanh" if approximate == "tanh" else "Gelu")


@lowers("leaky_relu _prelu_kernel", Rule.WIDEN, FLOATS)
def leaky_relu(g: Graph, x: Value, slope: Value) -> Value:
    return x.compose("leaky_relu", slope)


@lowers("elu", Rule.WIDEN, FLOATS)
def elu(g: Graph, x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return x.compose("elu", alpha, scale, input_scale)


@lowers("hardsigmoid", Rule.WIDEN, FLOATS)
def hardsigmoid(g: Graph, x: Value) -> Value:
    return x.compose("hard_sigmoid", slope=1 / 6, offset=0.5)


@lowers("hardswish", Rule.WIDEN, FLOATS)
def hardswish(g: Graph, x: Value) -> Value:
    return x.compose("hard_swish")
