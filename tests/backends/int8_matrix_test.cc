// Products that are large enough for the int8 tiles on matrix instructions. No weight is negative, so that
// Bochs can run them: its AMX takes every byte for unsigned.
#include <doctest/doctest.h>

#include "backends/byte_case.h"

namespace npurt {
namespace {

TEST_CASE("int8 matrix tiles take partial tiles, ragged depths and several blocks") {
  for (const Shape& s : {Shape{8, 64, 16}, Shape{49, 70, 150}, Shape{17, 1301, 35}, Shape{131, 128, 20}}) {
    INFO(shape_text(s));
    ByteCase c;
    c.check_tuned({c.integer_matmul({.a = c.bytes({s[0], s[1]}),
                                     .b = c.constant(DType::kI8, {s[1], s[2]}, 0, 127),
                                     .a_zero_point = c.bytes({}),
                                     .b_zero_point = c.bytes({s[2]}, DType::kI8),
                                     .bias = c.constant(DType::kI32, {s[2]}, -999, 999)})},
                  Accuracy::kExact);
  }
}

TEST_CASE("int8 matrix tiles gather a convolution's pixels and taps") {
  for (const Shape& w : {Shape{40, 80, 1, 1}, Shape{17, 21, 3, 3}}) {
    INFO(shape_text(w));
    ByteCase c;
    c.check_tuned({c.integer_conv({.a = c.bytes({2, w[1], 5, 7}, DType::kI8),
                                   .b = c.constant(DType::kI8, w, 0, 127),
                                   .a_zero_point = c.bytes({}, DType::kI8)},
                                  {{"pads", Shape(4, w[2] / 2)}})},
                  Accuracy::kExact);
  }
}

}  // namespace
}  // namespace npurt
