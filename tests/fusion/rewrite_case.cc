#include "fusion/rewrite_case.h"

#include <doctest/doctest.h>

#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/rewrite.h"
#include "graph/evaluate.h"
#include "graph/infer.h"

namespace npurt {
namespace {

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs) {
  std::vector<Tensor> tensors;
  for (const Value& value : graph.values)
    tensors.push_back(value.constant ? to_plain(*value.constant) : Tensor{});
  for (size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) operands.push_back(input == kNoValue ? Tensor{} : tensors[input]);
    const std::vector<Tensor> results =
        node.op->name == "If"
            ? interpret(node.attributes.graph(to_ints(operands[0])[0] != 0 ? "then_branch" : "else_branch"),
                        std::span(operands).subspan(1))
            : evaluate_node(node, operands);
    for (size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
  }
  std::vector<Tensor> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(tensors[port.value]);
  return outputs;
}

void check_close(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.dtype == expected.dtype);
  REQUIRE(shape_text(got.shape) == shape_text(expected.shape));
  const double tolerance = dtype_bits(got.dtype) == 16 ? 4e-3 : 1e-5;
  const std::vector<double> numbers = to_doubles(got);
  int wrong = 0;
  for (size_t i = 0; const double wanted : to_doubles(expected)) {
    const double number = numbers[i++];
    const bool same = std::isfinite(wanted) ? std::abs(number - wanted) <= tolerance * (1 + std::abs(wanted))
                                            : number == wanted || (std::isnan(number) && std::isnan(wanted));
    wrong += same ? 0 : 1;
  }
  CHECK(wrong == 0);
}

std::string ports_text(const Graph& graph) {
  std::string text;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) text += port.name + ": " + port_type_text(port) + "\n";
  }
  return text;
}

}  // namespace

Tensor RewriteCase::random_tensor(const Shape& sizes, DType dtype) {
  std::vector<double> numbers(element_count(sizes));
  for (double& number : numbers) {
    number = is_float(dtype) ? static_cast<double>(random_() % 2001) / 1000 - 1
                             : static_cast<double>(random_() % 3);
  }
  return from_doubles(dtype, sizes, numbers);
}

ValueId RewriteCase::input(const Shape& sizes, DType dtype) {
  std::vector<DeclaredDim> declared;
  Shape actual;
  for (const int64_t size : sizes) {
    declared.push_back({size < 0 ? -1 : size});
    actual.push_back(std::abs(size));
  }
  inputs.push_back(random_tensor(actual, dtype));
  return builder.input(fmt::format("input{}", inputs.size()), dtype, declared);
}

void RewriteCase::poke(ValueId input, int64_t index, double number) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.inputs[i].value == input) store_double(inputs[i].dtype, inputs[i].data, index, number);
  }
}

ValueId RewriteCase::weights(const Shape& sizes, DType dtype) {
  return builder.constant(random_tensor(sizes, dtype));
}

std::string RewriteCase::rewritten_ops(const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) builder.output(fmt::format("output{}", graph.outputs.size()), output);
  rewritten = rewrite(graph);
  ShapeEnv fresh(ShapeEnv::Mode::kProve);
  infer_graph(rewritten, fresh);
  CHECK(ports_text(rewritten) == ports_text(graph));

  const std::vector<Tensor> expected = interpret(graph, inputs);
  const std::vector<Tensor> got = interpret(rewritten, inputs);
  for (size_t i = 0; i < expected.size(); ++i) check_close(got[i], expected[i]);

  std::string ops;
  for (const Node& node : rewritten.nodes) ops += fmt::format("{}{}", ops.empty() ? "" : " ", node.op->name);
  return ops;
}

const Node& RewriteCase::node(std::string_view op) const {
  for (const Node& node : rewritten.nodes) {
    if (node.op->name == op) return node;
  }
  fail(ErrorCode::kInternal, "the rewritten graph has no {}", op);
}

}  // namespace npurt
