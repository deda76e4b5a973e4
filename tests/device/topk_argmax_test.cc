#include <doctest/doctest.h>

#include "device/op_case.h"

namespace npurt {
namespace {

TEST_CASE("topk of a vocabulary") {
  OpCase c;
  const ValueId x = c.input({2, 128256});
  c.poison(x);
  for (const int64_t k : {1, 40, 128}) c.add("TopK", {x, c.ints({k})}, {}, 2);
  c.check_strictly();
}

TEST_CASE("topk keeps the order of ties through every round") {
  const std::pair<Shape, Shape> cases[] = {{{5, 1, 1}, {1}},
                                           {{3, 21, 5}, {5, 21}},
                                           {{2, 300, 2}, {128, 129}},
                                           {{1, 4097, 1}, {7, 300, 4097}},
                                           {{1, 140000, 1}, {128}}};
  for (const auto& [sizes, ks] : cases) {
    const std::string label = shape_text(sizes);
    INFO(label);
    OpCase c;
    const ValueId x = c.whole(sizes, sizes[1] == 21 ? DType::kI8 : DType::kF32, -9, 9);
    for (const int64_t k : ks) c.add("TopK", {x, c.ints({k})}, {{"axis", int64_t{1}}, {"largest", k % 2}}, 2);
    c.check_strictly();
  }
}

TEST_CASE("topk of 64-bit integers, which differ in either half") {
  OpCase c;
  const ValueId x = c.whole({2, 600, 2}, DType::kI64, -9, 9);
  for (int64_t i = 0; i < 2400; ++i) c.inputs.back().as<int64_t>()[i] += (i % 7 - 3) * (int64_t{1} << 32);
  for (const int64_t k : {5, 128, 600, 599})
    c.add("TopK", {x, c.ints({k})}, {{"axis", int64_t{1}}, {"largest", k % 2}}, 2);
  c.check_strictly();
}

TEST_CASE("topk where the largest all fall to the same threads") {
  OpCase c;
  const ValueId x = c.input({4096});
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 256; ++column) c.poke(x, row * 256 + column, column * 16 + row);
  }
  c.add("TopK", {x, c.ints({128})}, {}, 2);
  c.check_strictly();
}

TEST_CASE("argmax and argmin of short, long and strided lines") {
  for (const Shape& sizes : {Shape{70, 19, 1}, {3, 150, 1}, {2, 9001, 1}, {2, 2100, 3}, {2, 1, 5}}) {
    INFO(shape_text(sizes));
    OpCase c;
    const ValueId floats = c.whole(sizes, DType::kF32, -50, 50);
    c.poison(floats);
    for (const ValueId x : {floats, c.whole(sizes, DType::kI64, -50, 50)}) {
      for (const int64_t last : {0, 1}) {
        for (const char* op : {"ArgMax", "ArgMin"})
          c.add(op, {x}, {{"axis", int64_t{1}}, {"select_last_index", last}, {"keepdims", last}});
      }
    }
    c.check_strictly();
  }
}

TEST_CASE("argmax reads a convolution's channels where they lie, in any precision") {
  OpCase c;
  const ValueId identity =
      c.builder.constant(from_doubles(DType::kF32, {3, 3, 1, 1}, {1, 0, 0, 0, 1, 0, 0, 0, 1}));
  const ValueId scores = c.op("Conv", {c.whole({1, 3, 5, 6}, DType::kF32, -9, 9), identity});
  c.check({c.cast(c.op("ArgMax", {scores}, {{"axis", int64_t{1}}}), DType::kU8)});
  c.check_steps("matmul argmax");
}

}  // namespace
}  // namespace npurt
