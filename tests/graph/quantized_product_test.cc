// QuantMatMul with either accumulator, on numbers that can be checked by hand.
#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "formats/element.h"
#include "formats/refusal.h"
#include "graph/evaluate.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::quantized {
namespace {

// Two rows by two columns, with zero points. The centred operands are {{1, 2}, {3, 4}} and {{5, 6}, {7, 8}}.
struct SmallProduct {
  SmallProduct() {
    inputs[kA] = from_doubles(DType::kU8, {2, 2}, {11, 12, 13, 14});
    inputs[kAZeroPoint] = from_doubles(DType::kU8, {}, {10});
    inputs[kB] = from_doubles(DType::kI8, {2, 2}, {6, 4, 8, 6});
    inputs[kBZeroPoint] = from_doubles(DType::kI8, {2}, {1, -2});
    inputs[kBScale] = from_doubles(DType::kF32, {2}, {0.5, 2});
  }

  std::vector<double> in(const std::string& accumulator) const {
    const Node node{
        .op = find_op("QuantMatMul"), .outputs = {0}, .attributes = {{"accumulator", accumulator}}};
    return to_doubles(evaluate_node(node, inputs)[0]);
  }

  std::vector<Tensor> inputs = std::vector<Tensor>(kBias + 1);
};

TEST_CASE("both accumulators give the same product where it is exact") {
  SmallProduct product;
  CHECK(product.in("float32") == std::vector<double>{9.5, 44, 21.5, 100});
  CHECK(product.in("int32") == product.in("float32"));
  product.inputs[kA] = Tensor::allocate(DType::kU8, {2, 0});
  product.inputs[kB] = Tensor::allocate(DType::kI8, {0, 2});
  CHECK(product.in("float32") == std::vector<double>(4));
  CHECK(product.in("int32") == std::vector<double>(4));
}

TEST_CASE("int32 sums take an int32 bias before the scale and a float one after it, and wrap") {
  SmallProduct product;
  product.inputs[kBias] = from_doubles(DType::kF32, {2}, {1, 3});
  CHECK(product.in("int32") == std::vector<double>{10.5, 47, 22.5, 103});
  check_refused("a bias needs", [&] { product.in("float32"); });
  product.inputs[kBias] = from_doubles(DType::kI32, {2}, {1, 3});
  CHECK(product.in("int32") == std::vector<double>{10, 50, 22, 106});
  product.inputs[kBScale] = {};
  product.inputs[kBias] = from_doubles(DType::kI32, {}, {2147483647 - 22});
  CHECK(product.in("int32") == std::vector<double>{2147483644, 2147483647, -2147483628, -2147483621});
}

TEST_CASE("int32 sums take a batch of matrices, which share their columns' numbers") {
  SmallProduct product;
  product.inputs[kB] = from_doubles(DType::kI8, {2, 2, 2}, {6, 4, 8, 6, 2, -2, 1, -1});
  CHECK(product.in("int32") == std::vector<double>{9.5, 44, 21.5, 100, 0.5, 4, 1.5, 8});
  check_refused("b needs two axes", [&] { product.in("float32"); });
}

TEST_CASE("only float32 sums take scales along the depth") {
  SmallProduct product;
  product.inputs[kBZeroPoint] = {};
  product.inputs[kBScale] = from_doubles(DType::kF32, {2, 2}, {1, 1, 0.5, 2});
  CHECK(product.in("float32") == std::vector<double>{14, 28, 34, 60});
  check_refused("must have one element, or 2", [&] { product.in("int32"); });
  product.inputs[kBScale] = {};
  product.inputs[kAZeroPoint] = from_doubles(DType::kU8, {2}, {10, 10});
  check_refused("several zero points", [&] { product.in("int32"); });
}

}  // namespace
}  // namespace npurt::quantized
