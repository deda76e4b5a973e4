#include "graph/builder.h"

#include "formats/element.h"
#include "graph/infer.h"
#include "graph/limits.h"
#include "graph/op_def.h"

namespace npurt {

ValueId GraphBuilder::new_value(Value value) {
  graph_.values.push_back(std::move(value));
  return static_cast<ValueId>(graph_.values.size()) - 1;
}

ValueId GraphBuilder::input(std::string name, DType dtype, std::optional<std::vector<DeclaredDim>> dims) {
  Port port{std::move(name), kNoValue, dtype, std::move(dims)};
  port.value = new_value({.name = port.name, .dtype = dtype, .dims = declared_dims(port, env_)});
  return graph_.inputs.emplace_back(std::move(port)).value;
}

void GraphBuilder::output(std::string name, ValueId value) {
  Port port{std::move(name), value, graph_.dtype(value), std::nullopt};
  if (graph_.values[value].dims) {
    port.dims.emplace();
    for (const Dim& dim : graph_.dims(value)) {
      const std::optional<int> symbol = dim.as_symbol();
      port.dims->push_back({dim.is_constant() ? dim.constant() : -1, symbol ? env_.names()[*symbol] : ""});
    }
  }
  graph_.outputs.push_back(std::move(port));
}

ValueId GraphBuilder::constant(std::shared_ptr<const StoredTensor> stored, std::string name) {
  Value value{std::move(name), std::move(stored)};
  infer_constant(value);
  return new_value(std::move(value));
}

ValueId GraphBuilder::constant(const Tensor& tensor, std::string name) {
  return constant(std::make_shared<const StoredTensor>(as_stored(tensor)), std::move(name));
}

ValueId GraphBuilder::scalar(DType dtype, double number) {
  return constant(from_doubles(dtype, {}, {number}));
}

ValueId GraphBuilder::integers(const std::vector<int64_t>& numbers) {
  return constant(Tensor::of(DType::kI64, {std::ssize(numbers)}, numbers));
}

ValueId GraphBuilder::add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  return add_multi(op, std::move(inputs), std::move(attributes), 1)[0];
}

std::vector<ValueId> GraphBuilder::add_multi(std::string_view op, std::vector<ValueId> inputs,
                                             Attributes attributes, int outputs) {
  check_node_count(std::ssize(graph_.nodes) + 1);
  Node node{find_op(op), origin_, std::move(inputs), {}, std::move(attributes), {}};
  if (node.op == nullptr) fail(ErrorCode::kUnsupported, "there is no op '{}'", op);
  for (int i = 0; i < outputs; ++i) node.outputs.push_back(new_value({}));
  complete_node(node);
  infer_node(graph_, node, env_);
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

}  // namespace npurt
