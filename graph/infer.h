// Works out the dtypes, sizes and tracked contents of a graph's values.
#pragma once

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

struct Inference {
  bool complete = true;       // Whether the rule ran to its end, so that the node has its parameters.
  ValueId needed = kNoValue;  // The input whose elements it lacked, if that stopped it.
};

// Runs one node's rule. Errors name the node, the op and the input shapes.
Inference infer_node(Graph& graph, Node& node, ShapeEnv& env);

// Fills in what follows from value.constant.
void infer_constant(Value& value);

// An input's declared sizes, each open one as a symbol of its own: a shared name is no proof that the
// caller will pass equal sizes.
std::optional<Dims> declared_dims(const Port& port, ShapeEnv& env);

// Infers every value from the inputs' declarations, in a proving `env`.
void infer_graph(Graph& graph, ShapeEnv& env);

}  // namespace npurt
