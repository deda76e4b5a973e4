// Files that hold ops, and arithmetic in place of ops, as earlier releases wrote them.
#include <doctest/doctest.h>

#include <fstream>

#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"
#include "runtime/file/model_file.h"
#include "runtime/file/upgrade.h"
#include "runtime/include/npurt.hpp"
#include "runtime/model_case.h"

namespace npurt {
namespace {

constexpr const char* kEarlierModel = "tests/runtime/golden/state_1_integer/model.fb";

std::string op_names(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    names += fmt::format("{}{}", names.empty() ? "" : " ", node.op->name);
    for (const auto& [name, subgraph] : subgraphs_of(node))
      names += fmt::format(" ({})", op_names(*subgraph));
  }
  return names;
}

TEST_CASE("an earlier file's graph and subgraphs get today's ops") {
  const ModelFile file = read_model_file(kEarlierModel);
  CHECK(op_names(file.graph) ==
        "Quantize QuantConv Max Quantize Dequantize Add Quantize Flatten If "
        "(QuantMatMul Cast) (QuantMatMul Quantize Dequantize)");
  CHECK(!upgrade(file.graph));
}

TEST_CASE("a state that was saved for a file restores after the file's upgrade") {
  std::ifstream file("tests/runtime/golden/state_1_integer/saved.state", std::ios::binary);
  const std::vector<char> saved{std::istreambuf_iterator<char>(file), {}};
  std::vector<float> x(64);
  for (int i = 0; i < 64; ++i) x[i] = static_cast<float>(i * 7 % 23 - 11) / 4;
  const Shape sizes{1, 16, 2, 2};
  const Shape scalar;
  for (const char* device : {"cpu", "reference"}) {
    npu::Session session(npu::Model(kEarlierModel, npu::Options().set("device", device)));
    const auto step = [&](bool rounds) {
      session.set_input(0, npu::tensor(NPURT_FLOAT32, sizes, x.data(), x.size() * sizeof(float)));
      session.set_input(1, npu::tensor(NPURT_BOOL, scalar, &rounds, sizeof rounds));
      session.run();
      const auto* y = static_cast<const float*>(session.output(0).data);
      return std::vector(y, y + 4);
    };
    session.restore_state(saved.data(), saved.size());
    // ONNX Runtime's second and third results.
    CHECK(step(true) == std::vector<float>{-1.5, -5, 17.25, 0});
    CHECK(step(false) == std::vector<float>{-1056, -3864, 13185, 66});
  }
}

TEST_CASE("arithmetic becomes Quantize and Dequantize only where that is the same") {
  const auto upgraded_ops = [](const Shape& scale_sizes, DType dtype) {
    ModelCase c;
    const ValueId x = c.input({6});
    c.poison(x);
    const ValueId scale = c.builder.constant(
        from_doubles(DType::kF32, scale_sizes, std::vector<double>(element_count(scale_sizes), 0.03)));
    const ValueId bytes =
        c.cast(c.op("Add", {c.op("Round", {c.op("Div", {x, scale})}), c.number(2.5)}), dtype);
    c.set_outputs({c.op("Mul", {c.op("Sub", {c.cast(bytes, DType::kF32), c.number(7)}), scale})});
    const Graph graph = upgrade(c.graph).value_or(c.graph);
    Session session(std::make_shared<const Model>(graph, ModelOptions{}), 1);
    c.check_run(session, c.inputs);
    return op_names(graph);
  };
  CHECK(upgraded_ops({}, DType::kU8) == "Quantize Dequantize");
  CHECK(upgraded_ops({1}, DType::kI8) == "Quantize Dequantize");
  CHECK(upgraded_ops({1, 1}, DType::kI8) == "Div Quantize Dequantize");
  CHECK(upgraded_ops({6}, DType::kU8) == "Div Quantize Dequantize Mul");
  CHECK(upgraded_ops({}, DType::kI32) == "Div Round Add Cast Cast Sub Mul");
}

}  // namespace
}  // namespace npurt
