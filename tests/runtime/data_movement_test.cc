#include <doctest/doctest.h>

#include "runtime/kernel_case.h"

namespace npurt {
namespace {

TEST_CASE("Pad is one kernel in every mode, on open sizes") {
  for (const char* mode : {"constant", "edge", "reflect", "wrap"}) {
    INFO(std::string(mode));
    for (const DType dtype : {DType::kF32, DType::kU8, DType::kI64}) {
      KernelCase c;
      const ValueId x = c.input({2, -3, -5}, dtype);
      CHECK(c.checked_kernels(
                {c.op("Pad", {x, c.ints({1, 7, -1, 0, 2, 3}), c.weights({}, 50, dtype)}, {{"mode", mode}})},
                0) == "pad");
    }
    KernelCase c;
    const ValueId x = c.conv(c.input({2, 3, -40, -50}), 21);
    CHECK(c.checked_kernels({c.conv(c.op("Pad", {x, c.ints({0, 0, 2, 3, 0, 0, -1, 1})}, {{"mode", mode}}),
                                    16)}) == "conv pad conv");
  }
}

TEST_CASE_FIXTURE(KernelCase, "a softmax over few channels reads a converted image") {
  const ValueId y = op("Softmax", {conv(input({2, 3, 5, 7}), 10)}, {{"axis", int64_t{1}}});
  CHECK(checked_kernels({y}) == "conv convert vector");
}

TEST_CASE_FIXTURE(KernelCase, "no kernel of its own runs") {
  SUBCASE("a Pad that only crops") {
    const ValueId y = op("Pad", {input({-4, 9}), ints({-1, -2, 0, -3})}, {{"mode", "reflect"}});
    CHECK(checked_kernels({op("Neg", {y})}) == "vector");
  }
  SUBCASE("a Tile") {
    CHECK(checked_kernels({op("Neg", {op("Tile", {input({-2, 1, 5, 3}), ints({3, 2, 1, 4})})})}) == "vector");
  }
  SUBCASE("the unblocking of few channels") {
    const ValueId y = op("Transpose", {conv(input({2, 3, 5, 7}), 10)}, {{"perm", Shape{0, 2, 3, 1}}});
    CHECK(checked_kernels({op("Sigmoid", {y})}) == "conv vector");
  }
  SUBCASE("the unblocking of one pixel") {
    const ValueId y = op("Flatten", {conv(input({2, 3, 1, 1}), 21)});
    CHECK(checked_kernels({op("MatMul", {y, weights({21, 5})})}) == "conv matmul");
  }
}

}  // namespace
}  // namespace npurt
