// Products and gathers on quantized weights against the reference device.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/checked.h"
#include "formats/element.h"
#include "formats/quantized/group_sizes.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

using enum DType;

struct Weights {
  DType dtype;
  int64_t group = 0;
  std::optional<DType> scales = kF32;
  std::optional<DType> zero_points;
};

// Any finite codes. A float's are below 2, so that no few terms decide a sum.
Tensor random_codes(DType dtype, const Shape& sizes) {
  std::mt19937 random(static_cast<unsigned>(element_count(sizes)));
  const Tensor codes = Tensor::allocate(dtype, sizes);
  for (int64_t i = 0; i < codes.count(); ++i) {
    do {
      store_bits(dtype, codes.data, i, random());
    } while (is_float(dtype) && dtype != kF4E2M1 && !(std::abs(load_double(dtype, codes.data, i)) < 2));
  }
  return codes;
}

// A node's operands from 1 on.
std::vector<ValueId> operands(ModelCase& c, ValueId first, const Weights& w, int64_t depth, int64_t columns) {
  const Shape groups{w.group == 0 ? 1 : ceil_div(depth, w.group), columns};
  std::vector<double> scales(element_count(groups));
  for (size_t i = 0; i < scales.size(); ++i) scales[i] = (1.0 + i * 7 % 11) / (is_float(w.dtype) ? 16 : 1024);
  return {first, c.builder.constant(random_codes(w.dtype, {depth, columns})),
          w.scales ? c.builder.constant(from_doubles(*w.scales, groups, scales)) : kNoValue,
          w.zero_points ? c.builder.constant(random_codes(*w.zero_points, groups)) : kNoValue};
}

// `activation_group` is -1 for float rows and 0 for one scale a row.
ValueId product(ModelCase& c, ValueId a, const Weights& w, const Shape& b, int64_t activation_group) {
  const std::string mode =
      activation_group < 0 ? "none" : (activation_group == 0 ? "per_token" : "per_group");
  return c.op("QuantMatMul", operands(c, a, w, b[0], b[1]),
              {{"group_sizes", pack_group_sizes({1, 1, w.group})},
               {"activations", mode},
               {"activation_group", std::max<int64_t>(activation_group, 0)}});
}

void check_product(const Shape& a, int64_t columns, const Weights& w, int64_t activation_group = -1) {
  INFO(shape_text(a), " times ", columns, " columns of ", std::string(dtype_name(w.dtype)), " in groups of ",
       w.group, ", with activations in ", activation_group);
  ModelCase c;
  c.check_tuned({product(c, c.input(a), w, {a.back(), columns}, activation_group)});
}

const Weights kFloatWeights[] = {{kF16, 0, {}},          {kBF16, 0, {}},         {kF8E4M3FN, 32, kF8E8M0},
                                 {kF8E5M2, 32, kF8E8M0}, {kF4E2M1, 32, kF8E8M0}, {kF8E4M3FN, 0, kBF16}};
const Weights kIntegerWeights[] = {{kI8, 32, kF16},      {kI4, 32, kF16}, {kU8, 16, kF32, kU8},
                                   {kU4, 24, kF16, kU4}, {kI4, 0},        {kI8, 128, kF32, kI8}};

TEST_CASE("quantized weights take any rows, and ragged depths and columns") {
  for (const Shape& s : {Shape{1, 301, 35}, Shape{3, 7, 1}, Shape{23, 96, 17}, Shape{1, 1, 16}}) {
    for (const Weights& w : kFloatWeights) check_product({s[0], s[1]}, s[2], w);
    for (const Weights& w : kIntegerWeights) {
      check_product({s[0], s[1]}, s[2], w);
      check_product({s[0], s[1]}, s[2], w, w.group);
    }
  }
}

TEST_CASE("activations and weights may have different groups") {
  for (const int64_t weights : {0, 24, 64, 1024}) {
    for (const int64_t activations : {0, 32, 1024}) {
      for (const DType dtype : {kU4, kU8})
        check_product({5, 1100}, 18, {dtype, weights, kF32, dtype}, activations);
    }
  }
}

TEST_CASE("quantized weights take batches, vectors, and several blocks of rows and columns") {
  for (const Shape& a : {Shape{40}, Shape{-2, -3, 40}, Shape{250, 40}}) {
    check_product(a, 150, {kI4, 32}, 32);
    check_product(a, 150, {kBF16, 0, {}});
  }
  check_product({1, 130}, 2100, {kI8, 32}, 32);
}

// Only the CPU promises this.
TEST_CASE("a row has the same bits among any number of rows" * doctest::skip(tested_device() != "test")) {
  const auto check_rows = [](const Weights& w, int64_t depth, int64_t activation_group) {
    INFO(std::string(dtype_name(w.dtype)), " of depth ", depth, " in groups of ", w.group, " and ",
         activation_group);
    constexpr int64_t kColumns = 17;
    ModelCase c;
    const ValueId a = c.input({47, depth});
    const ValueId all = product(c, a, w, {depth, kColumns}, activation_group);
    const auto first_rows = [&](ValueId x, int64_t count) {
      return c.op("Slice", {x, c.ints({0}), c.ints({count})});
    };
    std::vector<ValueId> results{all};
    for (const int64_t count : {1, 2, 5, 13})
      results.push_back(product(c, first_rows(a, count), w, {depth, kColumns}, activation_group));
    c.check_tuned(results);
    for (const NamedSession& named : c.sessions_on_every_isa()) {
      named.session->run(c.inputs);
      const std::vector<Tensor> outputs = outputs_of(*named.session);
      for (const Tensor& some : outputs)
        CHECK(std::ranges::equal(some.bytes(), outputs[0].bytes().first(some.bytes().size())));
    }
  };
  for (const Weights& w : kFloatWeights) check_rows(w, 589, -1);
  for (const Weights& w : kIntegerWeights) {
    check_rows(w, 589, -1);
    check_rows(w, 1101, w.group);
  }
  check_rows({kU4, 328, kF32, kU4}, 1101, -1);
  check_rows({kU4, 328, kF32, kU4}, 1101, 0);
}

TEST_CASE("sums of the largest products do not saturate") {
  for (const DType dtype : {kI8, kU8, kI4, kU4}) {
    for (const double extreme : {-1000, 1000}) {
      ModelCase c;
      const ValueId a = c.input({7, 640});
      std::fill_n(c.inputs[0].as<float>(), 7 * 640, 1.0F);
      std::fill_n(c.inputs[0].as<float>(), 640, -1.0F);
      const ValueId b = c.builder.constant(from_doubles(dtype, {640, 16}, std::vector(640 * 16, extreme)));
      c.check_tuned({c.op("QuantMatMul", {a, b}, {{"activations", std::string("per_group")}})});
    }
  }
}

TEST_CASE("every code of a small float is widened to its value") {
  for (const DType dtype : {kF8E4M3FN, kF8E5M2, kF4E2M1, kF16, kBF16, kF8E8M0}) {
    INFO(std::string(dtype_name(dtype)));
    const Tensor codes = Tensor::allocate(dtype, {1, int64_t{1} << dtype_bits(dtype)});
    for (int64_t i = 0; i < codes.count(); ++i) store_bits(dtype, codes.data, i, i);
    ModelCase c;
    const ValueId one = c.input({1, 1});
    c.inputs[0].as<float>()[0] = 1;
    const ValueId ones = c.builder.constant(from_doubles(kF16, codes.shape, std::vector(codes.count(), 1.0)));
    std::vector<ValueId> results{c.op("QuantMatMul", {one, ones, c.builder.constant(codes)})};
    if (dtype != kF8E8M0) results.push_back(c.op("QuantMatMul", {one, c.builder.constant(codes)}));
    c.check_tuned(results, Accuracy::kExact);
  }
}

TEST_CASE("a product on quantized weights has an epilogue, and carries NaN and infinity") {
  for (const int64_t activation_group : {-1, 32}) {
    for (const int64_t columns : {32, 37}) {
      ModelCase c;
      const ValueId a = c.input({9, 70});
      if (activation_group > 0) c.poison(a);
      const ValueId y =
          c.op("Add", {product(c, a, {kI4, 32}, {70, columns}, activation_group), c.weights({columns})});
      c.check_tuned({c.op(columns == 32 ? "Add" : "Mul", {y, c.input({9, columns})})});
      CHECK(c.kernels().size() == 1);
    }
  }
}

TEST_CASE("scales and weights may be single numbers, vectors or inputs") {
  ModelCase c;
  const ValueId a = c.input({3, 40});
  const ValueId b = c.builder.constant(random_codes(kU8, {40, 20}));
  const ValueId middle = c.builder.constant(from_doubles(kU8, {}, {128}));
  c.check_tuned({c.op("QuantMatMul", {a, b, c.weights({}), middle}),
                 c.op("QuantMatMul", {a, b, c.weights({20}), middle}),
                 c.op("QuantMatMul", {a, b, c.input({5, 20})})});
}

TEST_CASE("the rows may be quantised already") {
  ModelCase c;
  const auto constant = [&](DType dtype, const Shape& sizes) {
    return c.builder.constant(random_codes(dtype, sizes));
  };
  const auto times = [&](ValueId a, ValueId scales, ValueId zero_points) {
    std::vector<ValueId> inputs = operands(c, a, {kF4E2M1, 8}, 20, 18);
    inputs.insert(inputs.end(), {scales, zero_points});
    return c.op("QuantMatMul", inputs, {{"group_sizes", pack_group_sizes({2, 1, 8})}});
  };
  c.check_tuned({times(constant(kF4E2M1, {2, 5, 20}), c.input({2, 3, 3}), kNoValue),
                 times(constant(kU4, {2, 5, 20}), c.input({2, 3}), constant(kU8, {2, 3})),
                 times(constant(kI8, {20}), c.input({3}), constant(kI8, {})),
                 times(c.input({3, 20}, kF16), kNoValue, kNoValue)});
}

TEST_CASE("a gather reads the columns of any quantized table") {
  for (const std::span<const Weights> list : {std::span(kFloatWeights), std::span(kIntegerWeights)}) {
    for (const Weights& w : list) {
      INFO(std::string(dtype_name(w.dtype)));
      ModelCase c;
      const ValueId indices = c.input({2, 3}, w.group == 0 ? kI32 : kI64);
      c.inputs[0] = from_ints(c.inputs[0].dtype, {2, 3}, {0, 36, -1, -37, 16, 15});
      c.check_tuned({c.op("QuantGather", operands(c, indices, w, 75, 37),
                          {{"group_sizes", pack_group_sizes({1, 1, w.group})}})});
    }
  }
}

}  // namespace
}  // namespace npurt
