// The DVM's integer instructions at every width, against the reference.
#include <doctest/doctest.h>

#include "backends/tile_check.h"
#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

constexpr DType kIntegerWidths[] = {DType::kI8,  DType::kU8,  DType::kI16, DType::kU16,
                                    DType::kI32, DType::kU32, DType::kI64, DType::kU64};

constexpr const char* kIntegerPairOps[] = {
    "Add",   "Sub",        "Mul",       "Div",         "Mod",       "FMod",
    "Max",   "Min",        "Less",      "LessOrEqual", "Greater",   "GreaterOrEqual",
    "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor",  "ShiftLeft", "ShiftRight"};

// The ends of every type, and the counts of shifts around every width. `turn` moves the start.
ValueId awkward_input(ModelCase& c, const Shape& sizes, DType dtype, int64_t turn = 0) {
  std::vector<int64_t> pool = awkward_ints();
  pool.insert(pool.end(), {3, -3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100});
  std::vector<int64_t> numbers(element_count(sizes));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = pool[(i + turn) % pool.size()];
  const ValueId input = c.input(sizes, dtype);
  c.inputs.back() = from_ints(dtype, sizes, numbers);
  return input;
}

std::vector<ValueId> every_integer_op(ModelCase& c, ValueId a, ValueId b) {
  std::vector<ValueId> results{c.op("Neg", {a}), c.op("Abs", {b}),
                               c.op("Where", {c.op("Less", {b, a}), a, b})};
  results.push_back(c.op("Min", {c.op("Max", {a, results[0]}), b}));
  for (const char* op : kIntegerPairOps) results.push_back(c.op(op, {a, b}));
  return results;
}

TEST_CASE("integer ops equal the reference on every pair of awkward numbers") {
  for (const DType dtype : kIntegerWidths) {
    for (const auto& [first, second] :
         {std::pair(Shape{133, 1}, Shape{133}), std::pair(Shape{133}, Shape{133, 1}),
          std::pair(Shape{7, 19}, Shape{19}), std::pair(Shape{}, Shape{3})}) {
      const std::string label = fmt::format("{}{}", dtype_name(dtype), shape_text(first));
      INFO(label);
      ModelCase c;
      const ValueId a = awkward_input(c, first, dtype);
      c.check_tuned(every_integer_op(c, a, awkward_input(c, second, dtype, 5)), Accuracy::kExact);
    }
  }
}

TEST_CASE("int64 takes its shortcut through 32 bits only where that is exact") {
  constexpr int64_t kWord = int64_t{1} << 31;
  for (const int64_t edge : {int64_t{1000}, kWord - 1, kWord, 1 - kWord, -kWord, -1 - kWord}) {
    CAPTURE(edge);
    std::vector<int64_t> numbers(70);
    for (int64_t i = 0; i < 70; ++i) numbers[i] = i == 40 ? edge : i - 35;
    ModelCase c;
    const ValueId a = c.input({70}, DType::kI64);
    const ValueId b = c.input({70, 1}, DType::kI64);
    const ValueId x = c.input({70});
    c.inputs = {from_ints(DType::kI64, {70}, numbers), from_ints(DType::kI64, {70, 1}, numbers),
                from_doubles(DType::kF32, {70}, {numbers.begin(), numbers.end()})};
    c.check_tuned({c.op("Div", {a, b}), c.op("Mod", {a, b}), c.op("FMod", {a, b}), c.cast(a, DType::kF32),
                   c.cast(c.op("Mul", {x, c.number(1.0001)}), DType::kI64)},
                  Accuracy::kExact);
  }
}

TEST_CASE("integer maps take tiles of every form") {
  const std::vector<int64_t> pool = awkward_ints();
  std::vector<int64_t> numbers(600);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = pool[i * i % pool.size()];
  for (const Isa isa : supported_isas()) {
    for (const DType dtype : {DType::kI8, DType::kU16, DType::kI32, DType::kI64}) {
      const Tensor a = from_ints(dtype, {600}, numbers);
      const Tensor b = from_ints(dtype, {600}, {numbers.rbegin(), numbers.rend()});
      check_tiles(cpu::integer_map(dvm::Opcode::kLess, dtype, isa), {a, b}, DType::kBool);
      check_tiles(cpu::integer_map(dvm::Opcode::kSelect, dtype, isa),
                  {from_ints(DType::kBool, {600}, numbers), a, b}, dtype);
    }
  }
}

TEST_CASE("integer sums wrap, and extremes keep their signs") {
  for (const DType dtype : kIntegerWidths) {
    for (const Shape& sizes : {Shape{5, 3}, Shape{37, 149}, Shape{2, 20011}}) {
      for (const int64_t axis : {0, 1}) {
        INFO(std::string(dtype_name(dtype)), shape_text(sizes), " along ", axis);
        ModelCase c;
        const ValueId x = awkward_input(c, sizes, dtype);
        const auto along = [&](const char* op) { return c.op(op, {x, c.ints({axis})}); };
        c.check_tuned({along("ReduceSum"), along("ReduceMin"), c.op("Sub", {x, along("ReduceMax")})},
                      Accuracy::kExact);
      }
    }
  }
}

TEST_CASE("bools reduce to any and all") {
  for (const int64_t axis : {0, 1}) {
    ModelCase c;
    const ValueId x = c.input({40, 150});
    c.check_tuned({c.op("ReduceMax", {c.op("Greater", {x, c.number(0.99)}), c.ints({axis})}),
                   c.op("ReduceMin", {c.op("Less", {x, c.number(0.99)}), c.ints({axis})})},
                  Accuracy::kExact);
  }
}

TEST_CASE("integers and floats share a kernel, also behind a convolution with padded channels") {
  ModelCase c;
  const ValueId image = c.op("Conv", {c.input({2, 5, 6, 7}), c.weights({19, 5, 1, 1})});
  const ValueId levels = c.cast(c.op("Mul", {image, c.number(0)}), DType::kI64);
  const ValueId mixed = c.op("Div", {c.op("Add", {levels, awkward_input(c, {19, 1, 1}, DType::kI64)}),
                                     awkward_input(c, {7}, DType::kI64, 20)});
  c.check_tuned({c.op("ReduceMin", {mixed, c.ints({1})}), c.op("ReduceSum", {mixed, c.ints({1})}),
                 c.cast(mixed, DType::kF32)},
                Accuracy::kExact);
}

}  // namespace
}  // namespace npurt
