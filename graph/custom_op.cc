#include "graph/custom_op.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "graph/subgraphs.h"

namespace npurt {

struct CustomBindings::Binding {
  CustomOp op;
  CustomNode node;
  OpDef def;
};

namespace {

using Binding = CustomBindings::Binding;

// A rule and a reference see only a node's attributes, so a bound node has its binding's address among them.
// No file can hold such a node: its op is in no list, and Custom refuses the attribute.
const Binding& binding_of(const Attributes& attributes) {
  return *std::bit_cast<const Binding*>(static_cast<uintptr_t>(attributes.integer("binding")));
}

// Rewrites have relied on what the node declares.
void check_declared(RuleContext& node, std::span<const Value> outputs) {
  const std::vector<Port> ports = declared_outputs(node);
  for (size_t index = 0; index < ports.size(); ++index) {
    const Value& output = outputs[index];
    const Port& declared = ports[index];
    const auto fits = [&](const DeclaredDim& told, const Dim& size) {
      return told.size < 0 || node.env().expect_equal(size, told.size);
    };
    const bool agrees = output.dtype == declared.dtype &&
                        (!declared.dims || std::ranges::equal(*declared.dims, *output.dims, fits));
    node.require(agrees, "output {} is {} {}, but the model has it as {}; declare it rightly in value_info",
                 index, dtype_name(output.dtype), node.env().text(*output.dims), port_type_text(declared));
  }
}

void bound_rule(RuleContext& node) {
  if (node.env().is_proving()) return find_op(kCustomOpName)->rule(node);
  const Binding& binding = binding_of(node.attributes());
  std::vector<const Value*> inputs;
  for (int input = 0; input < node.input_count(); ++input) {
    if (node.has(input) && !node.value(input).dims) throw Undecided{};
    inputs.push_back(node.has(input) ? &node.value(input) : nullptr);
  }
  std::vector<Value> outputs = custom_outputs(binding.op, binding.node, inputs, node.output_count(),
                                              [&](const Dim& dim) { return node.env().fix(dim); });
  check_declared(node, outputs);
  for (int output = 0; output < node.output_count(); ++output) {
    node.set_dtype(output, outputs[output].dtype);
    node.set_dims(output, std::move(*outputs[output].dims));
  }
}

void bound_reference(const ReferenceArgs& args) {
  const Binding& binding = binding_of(args.attributes);
  binding.op.compute(binding.node, args.inputs, args.outputs);
}

// Takes the attributes out of the node's inputs.
CustomNode take_attributes(const Graph& graph, Node& node) {
  CustomNode taken{node.name, node.attributes.integer("op_version"), {}};
  for (std::string_view names = node.attributes.text("attribute_names"); !names.empty();) {
    const std::string_view name = names.substr(0, names.find('\n'));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    const ValueId value = node.input(taken.attributes.size());
    if (value == kNoValue || !graph.values[value].constant)
      fail(ErrorCode::kInvalidModel, "{}: the attribute '{}' is no constant", node_label(node), name);
    taken.attributes.emplace_back(name, to_plain(*graph.values[value].constant));
  }
  node.inputs.erase(node.inputs.begin(), node.inputs.begin() + std::ssize(taken.attributes));
  return taken;
}

}  // namespace

const CustomOp* find_custom_op(std::span<const CustomOp> ops, std::string_view name) {
  const auto found = std::ranges::find(ops, name, &CustomOp::name);
  return found != ops.end() ? &*found : nullptr;
}

std::vector<Value> custom_outputs(const CustomOp& op, const CustomNode& node,
                                  std::span<const Value* const> inputs, int count,
                                  const std::function<int64_t(const Dim&)>& size) {
  if (!op.shape) {
    if (inputs.empty() || inputs[0] == nullptr)
      fail(ErrorCode::kInvalidArgument, "it has no first input, so the op needs a shape function");
    return std::vector(count, Value{.dtype = inputs[0]->dtype, .dims = inputs[0]->dims});
  }
  std::byte present{};
  std::vector<Tensor> described(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] == nullptr) continue;
    described[index] = {inputs[index]->dtype, {}, &present};
    for (const Dim& dim : inputs[index]->dims.value()) described[index].shape.push_back(size(dim));
  }
  std::vector<Tensor> results(count);
  op.shape(node, described, results);
  std::vector<Value> outputs;
  for (const Tensor& result : results)
    outputs.push_back({.dtype = result.dtype, .dims = to_dims(result.shape)});
  return outputs;
}

Attributes custom_attributes(const CustomOp& op, const CustomNode& node, std::span<const Value> outputs) {
  std::string names;
  for (const auto& [name, value] : node.attributes) {
    if (name.find('\n') != name.npos) fail(ErrorCode::kInvalidModel, "an attribute's name has a line break");
    names += name + '\n';
  }
  std::vector<int64_t> dtypes;
  std::vector<int64_t> ranks;
  std::vector<int64_t> sizes;
  for (const Value& output : outputs) {
    dtypes.push_back(static_cast<int64_t>(output.dtype));
    ranks.push_back(output.dims ? std::ssize(*output.dims) : -1);
    for (const Dim& dim : output.dims.value_or(Dims()))
      sizes.push_back(dim.is_constant() ? dim.constant() : -1);
  }
  return {{"op", op.name},
          {"op_version", node.version},
          {"attribute_names", names},
          {"dtypes", dtypes},
          {"ranks", ranks},
          {"sizes", sizes}};
}

CustomBindings::CustomBindings() = default;
CustomBindings::~CustomBindings() = default;

void CustomBindings::bind(Graph& graph, std::span<const CustomOp> ops) {
  std::vector<std::string> missing;
  bind(graph, ops, missing);
  if (missing.empty()) return;
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  fail(ErrorCode::kUnsupported,
       "it needs custom ops that are not registered: {}; a program supplies them with npurt_options_add_op",
       fmt::join(missing, ", "));
}

// Returns whether it changed the graph.
bool CustomBindings::bind(Graph& graph, std::span<const CustomOp> ops, std::vector<std::string>& missing) {
  const size_t earlier = bindings_.size();
  for (Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      Graph copy = *subgraph;
      if (bind(copy, ops, missing)) node.attributes.set(name, std::make_shared<const Graph>(std::move(copy)));
    }
    if (node.op->kind != OpKind::kCustom || node.op->rule == bound_rule) continue;
    const CustomOp* op = find_custom_op(ops, node.attributes.text("op"));
    if (op == nullptr || !op->compute) {
      missing.push_back(node.attributes.text("op"));
      continue;
    }
    Binding& binding = bindings_.emplace_back(Binding{*op, take_attributes(graph, node), *node.op});
    binding.def.name = binding.op.name;
    binding.def.rule = bound_rule;
    binding.def.reference = bound_reference;
    binding.def.defaults.set("binding", int64_t{0});
    node.op = &binding.def;
    node.attributes.set("binding", static_cast<int64_t>(std::bit_cast<uintptr_t>(&binding)));
  }
  return bindings_.size() > earlier;
}

}  // namespace npurt
