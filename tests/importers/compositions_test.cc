// The compositions by name. Their numbers are compared with ONNX Runtime's and PyTorch's in the front ends'
// tests.
#include <doctest/doctest.h>

#include "graph/compose/named.h"
#include "graph/op_def.h"

namespace npurt::compose {
namespace {

struct Sheet {
  ValueId input(const Shape& shape) {
    std::vector<DeclaredDim> dims;
    for (const int64_t size : shape) dims.push_back({size});
    return builder.input("x", DType::kF32, dims);
  }

  // The ops that the composition adds.
  std::string ops_of(std::string_view name, std::vector<ValueId> inputs, const Attributes& attributes = {}) {
    graph.nodes.clear();
    add_composition(composer, composition_named(name), std::move(inputs), attributes);
    std::string ops;
    for (const Node& node : graph.nodes) ops += (ops.empty() ? "" : " ") + std::string(node.op->name);
    return ops;
  }

  Graph graph;
  ShapeEnv env{ShapeEnv::Mode::kProve};
  GraphBuilder builder{graph, env};
  Composer composer{builder};
};

TEST_CASE_FIXTURE(Sheet, "a composition adds nothing for what is left out, or for a factor of 1") {
  const ValueId x = input({2, 8});
  CHECK(ops_of("elu", {x, composer.scalar_like(x, 1)}) == "Expm1 Less Where");
  CHECK(ops_of("elu", {x, composer.scalar_like(x, 2)}) == "Expm1 Mul Less Where");
  CHECK(ops_of("normalize", {x, kNoValue, input({8})}) == "LayerNorm Add");
  CHECK(ops_of("normalize", {x, input({8})}, {{"centred", int64_t{0}}}) == "RmsNorm Mul");
}

TEST_CASE_FIXTURE(Sheet, "attention's scale is an attribute unless the run computes it") {
  const ValueId x = input({1, 2, 3, 16});
  CHECK(ops_of("attention", {x, x, x}) == "Attention");
  CHECK(graph.nodes.back().attributes.real("scale") == 0.25);
  CHECK(ops_of("attention", {x, x, x, kNoValue, composer.scalar(DType::kF64, 0.1)}) == "Attention");
  CHECK(graph.nodes.back().attributes.real("scale") == 0.1);
  CHECK(ops_of("attention", {x, x, x, kNoValue, input({})}) == "Mul Attention");
  CHECK(graph.nodes.back().attributes.real("scale") == 1);
}

TEST_CASE_FIXTURE(Sheet, "a wrong call of a composition is refused") {
  const ValueId x = input({8});
  CHECK_THROWS_WITH(ops_of("glu", {x}), "there is no composition 'glu'");
  CHECK_THROWS_WITH(ops_of("elu", {kNoValue, x}), "elu takes 1 to 4 inputs");
  CHECK_THROWS_WITH(ops_of("elu", {x, x, x, x, x}), "elu takes 1 to 4 inputs");
  CHECK_THROWS_WITH(ops_of("elu", {x}, {{"beta", 1.0}}), "elu has no attribute 'beta'");
}

}  // namespace
}  // namespace npurt::compose
