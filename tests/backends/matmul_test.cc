// Matrix products and their epilogues against the reference device.
#include <doctest/doctest.h>

#include <numeric>

#include "runtime/model_case.h"

namespace npurt {
namespace {

// A constant is stored in NZ; an input stays plain.
enum class Source { kConstant, kInput, kTransposedInput };
using enum Source;

ValueId operand(ModelCase& c, Shape sizes, Source source) {
  if (source != kTransposedInput) return source == kConstant ? c.weights(sizes) : c.input(sizes);
  Shape order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.rbegin()[0], order.rbegin()[1]);
  std::swap(sizes.rbegin()[0], sizes.rbegin()[1]);
  return c.transpose(c.input(sizes), order);
}

void check_product(const Shape& a, Source a_source, const Shape& b, Source b_source) {
  INFO(shape_text(a), " from source ", a_source, " times ", shape_text(b), " from source ", b_source);
  ModelCase c;
  c.check_tuned({c.op("MatMul", {operand(c, a, a_source), operand(c, b, b_source)})});
}

TEST_CASE("matmul takes every count of rows up to 17") {
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (const Source source : {kConstant, kInput})
      check_product({rows, 37}, kInput, {37, 131 - rows}, source);
  }
}

TEST_CASE("matmul takes columns and depths around the block width") {
  for (const int64_t columns : {1, 15, 16, 17, 33, 48, 65, 80}) {
    for (const int64_t depth : {1, 16, 17}) {
      for (const Source source : {kConstant, kInput})
        check_product({7, depth}, kInput, {depth, columns}, source);
    }
  }
}

TEST_CASE("matmul takes constant, plain and transposed operands, however many rows, deep or wide") {
  for (const Shape& s :
       {Shape{13, 29, 35}, Shape{389, 70, 83}, Shape{1, 4500, 19}, Shape{19, 4500, 35}, Shape{3, 40, 2100}}) {
    for (const Source b : {kConstant, kInput, kTransposedInput}) {
      for (const Source a : {kInput, kTransposedInput}) check_product({s[0], s[1]}, a, {s[1], s[2]}, b);
    }
    check_product({s[0], s[1]}, kConstant, {s[1], s[2]}, kInput);
  }
  check_product({130, 1100}, kInput, {1100, 150}, kConstant);
}

TEST_CASE("matmul takes batches, broadcasts and vectors") {
  const Shape pairs[][2] = {
      {{3, 5, 21}, {21, 19}},       {{3, 5, 21}, {3, 21, 19}}, {{5, 21}, {2, 3, 21, 19}},
      {{2, 1, 7, 21}, {3, 21, 33}}, {{4, 1, 21}, {1, 21, 17}}, {{21}, {21, 19}},
      {{2, 5, 21}, {21}},           {{21}, {3, 21, 19}},       {{21}, {21}},
      {{-3, -5, 21}, {21, 19}}};
  for (const auto& [a, b] : pairs) {
    for (const Source source : {kConstant, kInput}) check_product(a, kInput, b, source);
    if (a.size() > 1 && b.size() > 1) check_product(a, kTransposedInput, b, kTransposedInput);
  }
}

TEST_CASE("matmul reads sliced and expanded operands") {
  ModelCase c;
  const ValueId a =
      c.op("Slice", {c.input({23, 70}), c.ints({22, 3}), c.ints({0, 69}), c.ints({0, 1}), c.ints({-2, 3})});
  const ValueId b = c.op("Expand", {c.input({22, 1}), c.ints({22, 19})});
  c.check_tuned({c.op("MatMul", {a, b}), c.op("MatMul", {a, c.weights({22, 35})})});
}

TEST_CASE("matmul's epilogues agree with separate ops, and keep NaN and infinities in their rows") {
  for (const Shape& s : {Shape{5, 21, 19}, Shape{70, 33, 64}, Shape{9, 4200, 35}}) {
    for (const std::string activation : {"clip", "Gelu", "transpose"}) {
      INFO(shape_text(s), " ", activation);
      ModelCase c;
      const ValueId x = c.input({s[0], s[1]});
      c.poison(x);
      ValueId y = c.op("Add", {c.op("MatMul", {x, c.scaled_weights({s[1], s[2]}, s[1])}), c.weights({s[2]})});
      y = c.op("Add", {y, c.input({s[0], s[2]})});
      if (activation == "clip") {
        c.check_tuned({c.op("Min", {c.op("Max", {y, c.number(0)}), c.number(1)})});
      } else {
        c.check_tuned({y, activation == "Gelu" ? c.op("Gelu", {y}) : c.transpose(c.op("Neg", {y}), {1, 0})});
      }
    }
  }
}

TEST_CASE("NaN and infinities in matmul's right operand stay in their columns") {
  ModelCase c;
  const ValueId b = c.input({21, 19});
  c.poison(b);
  c.check_tuned({c.op("MatMul", {c.input({7, 21}), b})});
}

TEST_CASE("matmul on half types sums in fp32") {
  for (const DType half : {DType::kF16, DType::kBF16}) {
    ModelCase c;
    c.check_tuned({c.op("MatMul", {c.input({5, 700}, half), c.weights({700, 19}, half)})},
                  Accuracy::kRounded);
  }
}

}  // namespace
}  // namespace npurt
