// Integers in a device's DVM. backends_test has every op on every pair of awkward numbers.
#include <doctest/doctest.h>

#include <limits>
#include <string>
#include <vector>

#include "device/device_case.h"
#include "device/exact_check.h"
#include "formats/element.h"

namespace npurt {
namespace {

constexpr DType kWidths[] = {DType::kI8,  DType::kU8,  DType::kI16, DType::kU16,
                             DType::kI32, DType::kU32, DType::kI64, DType::kU64};

// The last but one becomes another float32 if it is not rounded to double first.
constexpr int64_t kEdges[] = {0,
                              1,
                              -1,
                              3,
                              -7,
                              8,
                              31,
                              32,
                              63,
                              64,
                              127,
                              -128,
                              255,
                              32767,
                              -32768,
                              0x7fffffff,
                              -0x80000000LL,
                              0xffffffff,
                              0x100000000,
                              std::numeric_limits<int64_t>::min(),
                              std::numeric_limits<int64_t>::max(),
                              0x1000001000000001,
                              0x1010001};

ValueId edges(DeviceCase& c, const Shape& sizes, DType dtype) {
  std::vector<int64_t> numbers(element_count(sizes));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = kEdges[i % std::size(kEdges)];
  const ValueId input = c.input(sizes, dtype);
  c.inputs.back() = from_ints(dtype, sizes, numbers);
  return input;
}

TEST_CASE("integer ops of every width are exact and stay on the device") {
  for (const DType dtype : kWidths) {
    INFO(std::string(dtype_name(dtype)));
    DeviceCase c;
    const ValueId a = edges(c, {23, 1}, dtype);
    const ValueId b = edges(c, {23}, dtype);
    std::vector<ValueId> results{c.op("Neg", {b}), c.op("Abs", {b}),
                                 c.op("Where", {c.op("Less", {a, b}), a, c.op("Mul", {a, b})})};
    for (const char* op : {"Add", "Sub", "Div", "Mod", "FMod", "Max", "Min", "Equal", "GreaterOrEqual",
                           "BitwiseAnd", "BitwiseXor", "ShiftLeft", "ShiftRight"})
      results.push_back(c.op(op, {a, b}));
    check_exactly(c, results);
  }
}

TEST_CASE("casts between integers and floats wrap, round and saturate on the device") {
  for (const DType dtype : kWidths) {
    INFO(std::string(dtype_name(dtype)));
    DeviceCase c;
    const ValueId whole = edges(c, {24}, dtype);
    const ValueId real = c.input({14});
    c.inputs.back() = from_doubles(DType::kF32, {14},
                                   {-0.9, 1.9, -129, 256, 4e4, -4e4, 7e4, 0x1p31, 0x1p32, 0x1p63, 0x1p64,
                                    -kInfinity, kInfinity, std::numeric_limits<double>::quiet_NaN()});
    std::vector<ValueId> results{c.cast(real, dtype)};
    for (const DType to : {DType::kF32, DType::kF16, DType::kBF16, DType::kBool})
      results.push_back(c.cast(whole, to));
    for (const DType to : kWidths) results.push_back(c.cast(c.op("Add", {whole, whole}), to));
    check_exactly(c, results);
  }
}

TEST_CASE("an int64 constant beyond 2^53 keeps its last bit") {
  DeviceCase c;
  const ValueId x = edges(c, {23}, DType::kI64);
  const ValueId large = c.builder.constant(from_ints(DType::kI64, {}, {0x1000001000000001}));
  check_exactly(c, {c.op("Sub", {x, large}), c.op("Equal", {x, large})});
}

TEST_CASE("integers and bools reduce exactly on the device") {
  for (const DType dtype : {DType::kBool, DType::kI8, DType::kU32, DType::kI64, DType::kU64}) {
    for (const Shape& sizes : {Shape{5, 3}, Shape{11, 301}, Shape{2, 2100}}) {
      for (const int64_t axis : {0, 1}) {
        INFO(std::string(dtype_name(dtype)), shape_text(sizes), " along ", axis);
        DeviceCase c;
        const ValueId x = edges(c, sizes, dtype);
        const auto along = [&](const char* op) { return c.op(op, {x, c.ints({axis})}); };
        std::vector<ValueId> results{along("ReduceMin"), c.op("Equal", {x, along("ReduceMax")})};
        if (dtype != DType::kBool) results.push_back(along("ReduceSum"));
        check_exactly(c, results);
      }
    }
  }
}

}  // namespace
}  // namespace npurt
