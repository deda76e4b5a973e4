#include <doctest/doctest.h>

#include "formats/element.h"
#include "runtime/kernel_case.h"

namespace npurt {
namespace {

ValueId number(KernelCase& c, double value) {
  return c.builder.constant(from_doubles(DType::kF32, {}, {value}));
}

// A convolution leaves zeros in the padding, which this turns into NaN and the channels into about `level`.
ValueId spoil_padding(KernelCase& c, ValueId x, double level) {
  return c.op("Add", {c.op("Mul", {c.op("Div", {x, x}), number(c, level)}), x});
}

TEST_CASE("a reduction over blocked channels masks the padding") {
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}) {
    for (const Shape& axes : {Shape{1}, Shape{0, 1}, Shape{1, 3}}) {
      for (const int64_t keeps : {0, 1}) {
        INFO(std::string(op), " over ", axes.size(), " axes, keepdims ", keeps);
        KernelCase c;
        const ValueId x = spoil_padding(c, c.conv(c.input({-5, 3, 2, 3}), 37), keeps != 0 ? 9 : -9);
        CHECK(c.checked_kernels({c.op(op, {x, c.ints(axes)}, {{"keepdims", keeps}})}) == "conv vector");
      }
    }
  }
}

TEST_CASE_FIXTURE(KernelCase, "work on masked channels stays blocked between convolutions") {
  const ValueId x = spoil_padding(*this, conv(input({4, 3, 7}), 21), -3);
  SUBCASE("softmax") {
    CHECK(checked_kernels({conv(op("Softmax", {x}, {{"axis", int64_t{1}}}), 16)}) == "conv vector conv");
  }
  SUBCASE("a norm") {
    const ValueId centred = op("Sub", {x, op("ReduceMean", {x, ints({1})})});
    const ValueId variance = op("ReduceMean", {op("Mul", {centred, centred}), ints({1})});
    CHECK(checked_kernels({conv(op("Div", {centred, op("Sqrt", {variance})}), 16)}) == "conv vector conv");
  }
}

}  // namespace
}  // namespace npurt
