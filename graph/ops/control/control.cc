// If and Loop. The runtime runs their subgraphs; the rules check the wiring and tell what holds whichever
// way the run goes.
//
// If(cond, captures...): each branch takes the captures.
// Loop(trip count, cond, carried..., captures...) gives (carried..., stacked scan outputs...). Its body
// takes (iteration, cond, carried..., captures...) and gives (cond, carried..., scan outputs...).
#include "graph/infer.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

// Infers a subgraph that takes the node's inputs from `first_input` on, and gives its outputs. Only their
// ranks and constant sizes mean anything outside.
std::vector<Value> subgraph_results(RuleContext& node, std::string_view name, int first_input) {
  Graph graph = node.attributes().graph(name);
  node.require(std::ssize(graph.inputs) == node.input_count() - first_input, "{} has {} inputs", name,
               graph.inputs.size());
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    node.require(graph.inputs[input].dtype == node.dtype(first_input + input),
                 "input {} of {} has another dtype", input, name);
  }
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  std::vector<Value> results;
  for (const Port& port : graph.outputs) results.push_back(graph.values[port.value]);
  return results;
}

// Tells what holds for an output that has either of two shapes.
void set_common_dims(RuleContext& node, int output, const std::optional<Dims>& a,
                     const std::optional<Dims>& b) {
  if (!a || !b || a->size() != b->size()) return;
  Dims dims = *a;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_constant() && dims[axis] == (*b)[axis]) continue;
    if (!node.env().is_proving()) return;
    dims[axis] = node.env().new_symbol("?");
  }
  node.set_dims(output, std::move(dims));
}

void require_scalar(RuleContext& node, int input, DType dtype) {
  node.require(node.dtype(input) == dtype, "input {} must be {}", input, dtype_name(dtype));
  require_one_element(node, input);
}

void if_rule(RuleContext& node) {
  require_scalar(node, 0, DType::kBool);
  const std::vector<Value> taken = subgraph_results(node, "then_branch", 1);
  const std::vector<Value> other = subgraph_results(node, "else_branch", 1);
  node.require(std::ssize(taken) == node.output_count() && taken.size() == other.size(),
               "each branch must have {} outputs", node.output_count());
  for (int output = 0; output < node.output_count(); ++output) {
    node.require(taken[output].dtype == other[output].dtype, "the branches differ in the dtype of output {}",
                 output);
    node.set_dtype(output, taken[output].dtype);
    set_common_dims(node, output, taken[output].dims, other[output].dims);
  }
}

void loop_rule(RuleContext& node) {
  require_scalar(node, 0, DType::kI64);
  require_scalar(node, 1, DType::kBool);
  const int64_t carried = node.attributes().integer("carried");
  node.require(carried >= 0 && carried <= node.input_count() - 2 && carried <= node.output_count(),
               "it cannot carry {} values", carried);
  const std::vector<Value> results = subgraph_results(node, "body", 0);
  node.require(std::ssize(results) == node.output_count() + 1 && results[0].dtype == DType::kBool,
               "the body must give a bool and {} more outputs", node.output_count());
  for (int output = 0; output < node.output_count(); ++output) {
    const Value& result = results[output + 1];
    node.set_dtype(output, result.dtype);
    if (output < carried) {
      node.require(result.dtype == node.dtype(output + 2), "carried value {} changes its dtype", output);
      set_common_dims(node, output, node.value(output + 2).dims, result.dims);
    } else if (result.dims) {
      Dims stacked = *result.dims;
      stacked.insert(stacked.begin(), Dim::symbol(0));  // Any symbol: the number of iterations is open.
      set_common_dims(node, output, stacked, stacked);
    }
  }
}

}  // namespace

std::vector<OpDef> control_ops() {
  constexpr int kAny = OpDef::kAny;
  const std::shared_ptr<const Graph> none;
  return {
      {.name = "If",
       .kind = OpKind::kIf,
       .max_inputs = kAny,
       .outputs = kAny,
       .defaults = {{"then_branch", none}, {"else_branch", none}},
       .rule = if_rule,
       .element_use = ElementUse::kStored},
      {.name = "Loop",
       .kind = OpKind::kLoop,
       .min_inputs = 2,
       .max_inputs = kAny,
       .outputs = kAny,
       .defaults = {{"body", none}, {"carried", int64_t{0}}},
       .rule = loop_rule,
       .element_use = ElementUse::kStored},
  };
}

}  // namespace npurt
