// The precisions f16 and bf16 on the CPU. Most x86 processors only reach their fallback, so
// scripts/test_avx512.sh and scripts/test_arm.sh run these too, and the cases are small.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <random>
#include <set>

#include "backends/cpu/gemm/half_products.h"
#include "backends/device.h"
#include "base/memory_budget.h"
#include "formats/element.h"
#include "runtime/forced_isa.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

struct HalfSetting {
  Precision precision;
  std::string_view micro_kernel;  // Empty where it runs in float32.
};

// Calls `check` under the least instruction set that has each micro-kernel, and under one that has none.
void for_each_half_setting(const std::function<void(const HalfSetting&)>& check) {
  std::set<std::string_view> seen;
  for (const Precision precision : {Precision::kBF16, Precision::kF16}) {
    for (const Isa isa : supported_isas()) {
      const std::optional<cpu::MicroKernel> kernel = cpu::half_micro_kernel(storage_dtype(precision), isa);
      const HalfSetting setting{precision, kernel ? kernel->name : ""};
      if (!seen.insert(setting.micro_kernel).second) continue;
      INFO(fmt::format("{} on {}", precision_name(precision), isa_name(isa)));
      const ForcedIsa forced(isa);
      check(setting);
    }
  }
}

std::vector<double> first_output(const std::shared_ptr<const Model>& model, std::span<const Tensor> inputs,
                                 int threads = 1) {
  Session session(model, threads);
  session.run(inputs);
  return to_doubles(session.output(0));
}

// From -2 to 2, so that every precision holds their products and the sums of those exactly.
Tensor small_integers(const Shape& sizes) {
  std::mt19937 random(element_count(sizes));
  std::vector<double> numbers(element_count(sizes));
  for (double& number : numbers) number = static_cast<double>(random() % 5) - 2;
  return from_doubles(DType::kF32, sizes, numbers);
}

struct HalfLayer {
  std::string op;
  Shape input;
  Shape weights;
  Attributes attributes;

  ValueId add(ModelCase& c, ValueId x, ValueId w) const { return c.op(op, {x, w}, attributes); }
  std::string text() const {
    return fmt::format("{} of {} and {}", op, shape_text(input), shape_text(weights));
  }
};

// Whole and partial tiles, several blocks of depth, and channels that are in runs, in part of one, or plain.
std::vector<HalfLayer> half_layers() {
  const Attributes padded{{"pads", Shape{1, 1, 1, 1}}};
  return {{"MatMul", {1, 1}, {1, 2}},
          {"MatMul", {35, 70}, {70, 41}},
          {"MatMul", {3, 1043}, {1043, 17}},
          {"Conv", {2, 19, 3, 3}, {21, 19, 1, 1}},
          {"Conv", {1, 3, 7, 6}, {18, 3, 3, 3}, {{"strides", Shape{2, 2}}}},
          {"Conv", {1, 72, 2, 3}, {5, 72, 3, 3}, padded},
          {"Conv", {1, 32, 2, 3}, {32, 16, 3, 3}, {{"pads", Shape{1, 1, 1, 1}}, {"group", int64_t{2}}}}};
}

TEST_CASE("a half precision is exact on small integers, with a bias, a residual and a bound") {
  for (const HalfLayer& layer : half_layers()) {
    INFO(layer.text());
    ModelCase c;
    const ValueId product =
        layer.add(c, c.input(layer.input), c.builder.constant(small_integers(layer.weights)));
    const Shape result = evaluate(c.graph.dims(product), {});
    const Shape bias = layer.op == "Conv" ? Shape{result[1], 1, 1} : Shape{result[1]};
    const ValueId biased = c.op("Add", {product, c.builder.constant(small_integers(bias))});
    c.set_outputs({c.op("Max", {c.op("Add", {biased, c.input(result)}), c.number(-9)})});
    c.inputs = {small_integers(layer.input), small_integers(result)};
    const std::vector<double> expected = to_doubles(c.expected(c.inputs)[0]);
    for_each_half_setting([&](const HalfSetting& setting) {
      CHECK(first_output(c.model({.precision = setting.precision}), c.inputs) == expected);
    });
  }
}

// Of the sum of the terms' magnitudes: a rounding of each factor, and one for each addition.
double half_tolerance(const HalfSetting& setting, int64_t terms) {
  const double sums = static_cast<double>(terms) * 0x1p-23;
  if (setting.micro_kernel.empty()) return sums;
  if (setting.precision == Precision::kBF16) return sums + 2 * 0x1p-8;
  return sums + static_cast<double>(2 + std::min(terms, cpu::kFloat16Terms)) * 0x1p-11;
}

// The case's second output is the sum of the magnitudes.
void check_half_errors(const ModelCase& c, int64_t terms) {
  const std::vector<Tensor> reference = c.expected(c.inputs);
  const std::vector<double> expected = to_doubles(reference[0]);
  const std::vector<double> magnitudes = to_doubles(reference[1]);
  for_each_half_setting([&](const HalfSetting& setting) {
    const std::vector<double> got = first_output(c.model({.precision = setting.precision}), c.inputs);
    int wrong = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const bool agrees =
          std::isfinite(expected[i])
              ? std::abs(got[i] - expected[i]) <= half_tolerance(setting, terms) * magnitudes[i]
              : (std::isnan(expected[i]) ? std::isnan(got[i]) : got[i] == expected[i]);
      wrong += agrees ? 0 : 1;
    }
    CHECK(wrong == 0);
  });
}

TEST_CASE("a half precision errs by its type's rounding at most, and keeps NaN and infinities") {
  for (const HalfLayer& layer : {half_layers()[1], half_layers()[3], half_layers()[4]}) {
    INFO(layer.text());
    ModelCase c;
    const ValueId x = c.input(layer.input);
    const ValueId w = c.weights(layer.weights);
    c.poison(x);
    c.set_outputs({layer.add(c, x, w), layer.add(c, c.op("Abs", {x}), c.op("Abs", {w}))});
    check_half_errors(c, element_count(layer.weights) / layer.weights[layer.op == "Conv" ? 0 : 1]);
  }
}

TEST_CASE("a half precision keeps float32's range in each row and column, and a long sum of one sign") {
  constexpr int64_t kDepth = 2100;
  ModelCase c;
  const auto scales = [&](const Shape& sizes, const std::vector<double>& numbers) {
    return c.builder.constant(from_doubles(DType::kF32, sizes, numbers));
  };
  // The last row and column have the largest products that a float16 sum can meet.
  const ValueId x = c.op("Max", {c.op("Mul", {c.input({4, kDepth}), scales({4, 1}, {1e-12, 0, 1e15, 1})}),
                                 scales({4, 1}, {-1, 0, 0, 1.9999})});
  const ValueId w = c.op("Max", {c.op("Mul", {c.weights({kDepth, 4}), scales({4}, {1e-12, 0, 1e15, 1})}),
                                 scales({4}, {-1, 0, 0, 1.9999})});
  c.set_outputs({c.op("MatMul", {x, w}), c.op("MatMul", {c.op("Abs", {x}), c.op("Abs", {w})})});
  check_half_errors(c, kDepth);
}

TEST_CASE("a half precision rounds both factors to nearest, or else runs in float32 and says so") {
  // Around the ties of bfloat16, and of float16.
  const std::vector<double> numbers{1 + 0x1p-8,  1 + 0x3p-8,  -1 - 0x1.1p-8,  1 + 0x0.fp-8,
                                    1 + 0x1p-11, 1 + 0x3p-11, -1 - 0x1.1p-11, 1 + 0x0.fp-11};
  std::vector<double> with_one = numbers;
  with_one.push_back(1);
  const int64_t count = std::ssize(with_one);
  // Row i times column j is numbers[i] where j is the last, and numbers[j] where i is.
  std::vector<double> rows;
  for (const double number : with_one) rows.insert(rows.end(), {number, 0});
  std::vector<double> columns = with_one;
  columns.resize(2 * count, 1);
  ModelCase c;
  c.set_outputs({c.op(
      "MatMul", {c.input({count, 2}), c.builder.constant(from_doubles(DType::kF32, {2, count}, columns))})});
  c.inputs = {from_doubles(DType::kF32, {count, 2}, rows)};

  for_each_half_setting([&](const HalfSetting& setting) {
    std::string warnings;
    const Log log = [&](LogLevel level, const std::string& message) {
      if (level == LogLevel::kWarning) warnings += message;
    };
    Session session(c.model({.precision = setting.precision, .log = log}), 1);
    const std::vector<KernelReport> steps = session.profile(c.inputs);
    const bool is_half = !setting.micro_kernel.empty();
    CHECK((is_half ? warnings.empty() : warnings.find("runs in float32") != std::string::npos));
    const std::string_view taken =
        is_half ? setting.micro_kernel : cpu::float_micro_kernel(default_isa()).name;
    CHECK(std::ranges::count(steps, taken, &KernelReport::micro_kernel) == 1);

    const std::vector<double> got = to_doubles(session.output(0));
    const std::vector<double> rounded =
        to_doubles(from_doubles(is_half ? storage_dtype(setting.precision) : DType::kF32, {count}, with_one));
    for (int64_t i = 0; i < count; ++i) {
      CHECK(got[i * count + count - 1] == rounded[i]);
      CHECK(got[(count - 1) * count + i] == rounded[i]);
    }
  });
}

TEST_CASE("a half precision gives an item the same bits in any batch, and on any number of threads") {
  for (const HalfLayer& layer :
       {HalfLayer{"MatMul", {-37, 600}, {600, 50}}, HalfLayer{"Conv", {-9, 64, 4, 4}, {40, 64, 3, 3}}}) {
    INFO(layer.text());
    ModelCase c;
    c.set_outputs({layer.add(c, c.input(layer.input), c.weights(layer.weights))});
    const Tensor& batch = c.inputs[0];
    Shape one = batch.shape;
    one[0] = 1;
    const Tensor last =
        Tensor::copy_of(DType::kF32, one, batch.bytes().last(batch.bytes().size() / batch.shape[0]));
    for_each_half_setting([&](const HalfSetting& setting) {
      const std::shared_ptr<const Model> model = c.model({.precision = setting.precision});
      const std::vector<double> all = first_output(model, c.inputs);
      CHECK(first_output(model, c.inputs, 3) == all);
      const std::vector<double> alone = first_output(model, {&last, 1});
      CHECK(std::equal(alone.rbegin(), alone.rend(), all.rbegin()));
    });
  }
}

TEST_CASE("a half precision gives layers of the same sizes each their own weights") {
  ModelCase c;
  ValueId x = c.input({-2, 16});
  for (const double factor : {1, 2, 3}) {
    const ValueId w = c.op("Mul", {c.builder.constant(small_integers({16, 16})), c.number(factor)});
    x = c.op("Min", {c.op("Abs", {c.op("MatMul", {x, w})}), c.number(15)});
  }
  c.set_outputs({x});
  c.inputs = {small_integers({2, 16})};
  for_each_half_setting([&](const HalfSetting& setting) {
    CHECK(first_output(c.model({.precision = setting.precision}), c.inputs) ==
          to_doubles(c.expected(c.inputs)[0]));
  });
}

// A row of the table as HalfWeights sees it, whatever this processor runs.
cpu::MicroKernel packing_for(DType half, int64_t packed_depths) {
  return {.types = {DType::kF32, half, DType::kF32}, .tile = {.packed_depths = packed_depths}};
}

TEST_CASE("half weights are rounded as a cast rounds, with taps outside channels and zeros behind") {
  constexpr int64_t kChannels = 67;
  constexpr int64_t kTaps = 3;
  std::mt19937 random(1);
  std::vector<float> numbers(kChannels * kTaps * 16);
  // Some are subnormal in float16 even when they are scaled.
  for (float& number : numbers)
    number = std::ldexp(static_cast<float>(static_cast<int>(random() % 16384) - 8192),
                        -static_cast<int>(random() % 32));
  numbers[1] = std::numeric_limits<float>::infinity();
  numbers[2] = -numbers[1];
  for (const DType half : {DType::kF16, DType::kBF16}) {
    for (const int64_t packed : {1, 2, 4}) {
      const cpu::HalfWeights weights(packing_for(half, packed),
                                     {numbers.data(), 0, 1, kChannels * kTaps, kTaps});
      const cpu::HalfPanels panel = weights.from(0, 0);
      int wrong = 0;
      for (int64_t i = 0; i < round_up(kChannels * kTaps, 32) * 16; ++i) {
        const int64_t k = i / 16;
        const double number =
            k < kChannels * kTaps ? numbers[(k % kChannels * kTaps + k / kChannels) * 16 + i % 16] : 0;
        uint16_t expected = 0;
        store_double(half, reinterpret_cast<std::byte*>(&expected), 0, number / panel.scales[i % 16]);
        wrong += panel.data[(k / packed * 16 + i % 16) * packed + k % packed] == expected ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("half weights are made once, count for no session, and go after their constant") {
  const cpu::HalfProducts products(packing_for(DType::kBF16, 2));
  const auto weights_of = [&](const std::shared_ptr<const StoredTensor>& constant) {
    return products.weights(constant, {reinterpret_cast<const float*>(constant->data), 0, 1, 8});
  };
  auto first = std::make_shared<const StoredTensor>(as_stored(small_integers({8, 16})));
  const auto second = std::make_shared<const StoredTensor>(as_stored(small_integers({8, 16})));
  const auto budget = std::make_shared<MemoryBudget>(1);
  const Current<MemoryBudget> current(budget.get());

  const std::weak_ptr<const cpu::HalfWeights> made = weights_of(first);
  CHECK(weights_of(first) == made.lock());
  CHECK(budget->peak() == 0);
  first.reset();
  CHECK(weights_of(second) != nullptr);
  CHECK(made.expired());
}

}  // namespace
}  // namespace npurt
