#include "graph/infer.h"

#include "formats/element.h"
#include "graph/limits.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

std::string inputs_text(const Graph& graph, const Node& node, const ShapeEnv& env) {
  std::string text;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue) continue;
    const Value& value = graph.values[input];
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", dtype_name(value.dtype),
                        value.dims ? env.text(*value.dims) : "of unknown rank");
  }
  return text;
}

void check_sizes(const Dims& dims, ShapeEnv& env) {
  check_rank(std::ssize(dims));
  Shape sizes;
  for (const Dim& dim : dims) {
    if (!env.expect_at_least(dim, 0))
      fail(ErrorCode::kInvalidArgument, "the result would be {}", env.text(dims));
    sizes.push_back(env.is_proving() && !dim.is_constant() ? -1 : dim.evaluate(env.hints()));
  }
  check_element_count(sizes);
}

}  // namespace

Inference infer_node(Graph& graph, Node& node, ShapeEnv& env) {
  node.parameters = {};
  for (const ValueId output : node.outputs) {
    Value& value = graph.values[output];
    if (node.input(0) != kNoValue) value.dtype = graph.dtype(node.inputs[0]);
    value.dims.reset();
    value.contents.reset();
  }
  try {
    RuleContext context(graph, node, env);
    node.op->rule(context);
    for (const ValueId output : node.outputs) {
      if (graph.values[output].dims) check_sizes(graph.dims(output), env);
    }
    return {};
  } catch (const Undecided& undecided) {
    return {false, undecided.input < 0 ? kNoValue : node.inputs[undecided.input]};
  } catch (const Error& error) {
    fail(error.code(), "{} on {}: {}", node_label(node), inputs_text(graph, node, env), error.what());
  }
}

void infer_constant(Value& value) {
  const StorageDesc& desc = value.constant->desc;
  check_rank(std::ssize(desc.base_sizes));
  check_element_count(desc.base_sizes);
  value.dtype = desc.dtype;
  value.dims = to_dims(desc.base_sizes);
  value.contents.reset();
  const bool tracked = desc.dtype == DType::kI64 || desc.dtype == DType::kI32 || desc.dtype == DType::kBool;
  if (tracked && element_count(desc.base_sizes) <= kMaxContents) {
    value.contents = to_dims(to_ints(to_plain(*value.constant)));
  }
}

std::optional<Dims> declared_dims(const Port& port, ShapeEnv& env) {
  if (!port.dims) return std::nullopt;
  check_rank(std::ssize(*port.dims));
  Dims dims;
  Shape sizes;
  for (const DeclaredDim& dim : *port.dims) {
    dims.push_back(dim.size >= 0 ? dim.size : env.new_symbol(dim.name));
    sizes.push_back(dim.size);
  }
  check_element_count(sizes);
  return dims;
}

void infer_graph(Graph& graph, ShapeEnv& env) {
  for (Value& value : graph.values) {
    if (value.constant) infer_constant(value);
  }
  for (const Port& port : graph.inputs) {
    Value& value = graph.values[port.value];
    value.dtype = port.dtype;
    value.dims = declared_dims(port, env);
    value.contents.reset();
  }
  for (Node& node : graph.nodes) infer_node(graph, node, env);
}

}  // namespace npurt
