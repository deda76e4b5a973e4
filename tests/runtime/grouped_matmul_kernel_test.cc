#include <doctest/doctest.h>

#include <cmath>

#include "formats/element.h"
#include "formats/refusal.h"
#include "graph/evaluate.h"
#include "graph/op_def.h"
#include "runtime/kernel_case.h"
#include "runtime/session.h"

namespace npurt {
namespace {

ValueId grouped(KernelCase& c, ValueId x, ValueId weights, const Shape& ends, DType dtype = DType::kI32) {
  return c.op("GroupedMatMul", {x, weights, c.input(from_ints(dtype, {std::ssize(ends)}, ends))});
}

Tensor evaluated(const Shape& ends) {
  const std::vector<Tensor> inputs{from_doubles(DType::kF64, {4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}),
                                   from_doubles(DType::kF64, {3, 2, 1}, {1, 10, -1, -1, 100, 1000}),
                                   from_ints(DType::kI64, {3}, ends)};
  return evaluate_node({.op = find_op("GroupedMatMul"), .outputs = {0}}, inputs)[0];
}

TEST_CASE("a grouped product gives each group its rows, and the rest zeros") {
  CHECK(to_doubles(evaluated({1, 1, 3})) == std::vector<double>{21, 4300, 6500, 0});
}

TEST_CASE("grouped products, at sizes on and off the blocks") {
  for (const Shape& ends : {Shape{0, 0, 0}, Shape{0, 1, 1}, Shape{5, 5, 30}, Shape{2, 27, 140}}) {
    for (const Shape& matrix : {Shape{1, 1}, Shape{32, 64}, Shape{401, 83}}) {
      INFO(shape_text(matrix), " with ends ", shape_text(ends));
      KernelCase c;
      const ValueId x = c.input({-(ends.back() + 2), matrix[0]});
      const ValueId weights = c.weights({3, matrix[0], matrix[1]}, 1 / std::sqrt(matrix[0]));
      CHECK(c.checked_kernels({grouped(c, x, weights, ends)}) == "grouped_matmul");
    }
  }
}

TEST_CASE_FIXTURE(KernelCase, "a grouped product") {
  SUBCASE("is deeper than one sweep") {
    const ValueId y = grouped(*this, input({2, 4200}), weights({2, 4200, 17}, 0.01), {1, 2}, DType::kI64);
    CHECK(checked_kernels({y}) == "grouped_matmul");
  }
  SUBCASE("packs weights that vary") {
    CHECK(checked_kernels({grouped(*this, input({5, 7}), input({2, 7, 19}), {3, 5})}) ==
          "convert grouped_matmul");
  }
  SUBCASE("reads the rows of a larger matrix") {
    const ValueId x = op("Slice", {input({9, 7}), ints({4}), ints({9})});
    CHECK(checked_kernels({grouped(*this, x, weights({2, 7, 19}), {3, 5})}).ends_with("grouped_matmul"));
  }
}

TEST_CASE("grouped products on quantized weights") {
  struct Form {
    DType dtype;
    int64_t depth, blocks, columns;
    const char* activations = "none";
  };
  for (const Shape& ends : {Shape{0, 0, 0}, Shape{0, 1, 1}, Shape{2, 27, 140}}) {
    for (const Form& form : {Form{DType::kU4, 96, 3, 16}, Form{DType::kU8, 43, 1, 80},
                             Form{DType::kU4, 8, 1, 5}, Form{DType::kU4, 96, 3, 48, "per_token"}}) {
      INFO(form.depth, " by ", form.columns, " with ends ", shape_text(ends));
      KernelCase c;
      const auto levels = [&](DType dtype, int64_t rows) {
        Shape numbers(rows * 3 * form.columns);
        for (int64_t i = 0; i < std::ssize(numbers); ++i)
          numbers[i] = i * i % 251 % (1 << dtype_bits(form.dtype));
        return c.builder.constant(from_ints(dtype, {rows, 3 * form.columns}, numbers));
      };
      const ValueId y = c.op("QuantGroupedMatMul",
                             {c.input({-(ends.back() + 2), form.depth}), levels(form.dtype, form.depth),
                              c.weights({form.blocks, 3 * form.columns}, 0.002),
                              levels(DType::kU8, form.blocks), c.input(from_ints(DType::kI64, {3}, ends))},
                             {{"activations", std::string(form.activations)}});
      CHECK(c.checked_kernels({y}).ends_with("scaled_grouped_matmul") == (form.columns % 16 == 0));
    }
  }
}

TEST_CASE("a grouped product refuses ends that fall or leave the rows") {
  for (const Shape& ends : {Shape{-1, 2, 4}, Shape{3, 2, 4}, Shape{1, 2, 5}}) {
    check_refused("is not within the 4 rows", [&] { evaluated(ends); });
    KernelCase c;
    c.builder.output("y", grouped(c, c.input({4, 2}), c.weights({3, 2, 1}), ends));
    Session session(std::make_shared<const Model>(c.graph, ModelOptions{}), 1);
    check_refused("is not within the 4 rows", [&] { session.run(c.inputs); });
  }
}

}  // namespace
}  // namespace npurt
