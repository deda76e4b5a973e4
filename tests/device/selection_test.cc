// NMS, NonZero, the scatters, running sums, and the ops that check their inputs.
#include <doctest/doctest.h>

#include <cstdint>
#include <memory>
#include <string>

#include "device/op_case.h"

namespace npurt {
namespace {

TEST_CASE("nms keeps the reference's boxes, among ties and chains of overlaps") {
  for (const Shape& sizes : {Shape{1, 1, 1}, {2, 2, 70}, {1, 1, 1100}}) {
    INFO(shape_text(sizes));
    OpCase c;
    const ValueId boxes = c.whole({sizes[0], sizes[2], 4}, DType::kF32, 0, 9);
    const ValueId scores = c.whole(sizes, DType::kF32, -20, 20);
    if (sizes[2] > 1) c.poison(boxes), c.poison(scores);
    c.add("NonMaxSuppression", {boxes, scores, c.ints({INT64_MAX}), c.number(0.5)}, {}, 2);
    c.add("NonMaxSuppression", {boxes, scores, c.ints({9}), c.number(0.25), c.number(10)},
          {{"center_point_box", int64_t{1}}}, 2);
    c.add("NonMaxSuppression", {boxes, scores}, {}, 2);
    c.check_strictly();
  }
}

TEST_CASE("nonzero lists coordinates, and a later segment takes their number") {
  for (const Shape& sizes : {Shape{1}, {3, 1, 5, 7}, {2, 700}}) {
    OpCase c;
    for (const DType dtype : {DType::kF32, DType::kBool, DType::kI64}) {
      const std::vector<ValueId> found = c.builder.add_multi("NonZero", {c.whole(sizes, dtype, 0, 2)}, {}, 2);
      const ValueId listed = c.op("Slice", {found[0], c.ints({0}), found[1], c.ints({1})});
      c.set_outputs({found[0], c.op("Gather", {c.input({700}), listed})});
    }
    c.check_strictly();
  }
}

TEST_CASE("scatters apply repeated indices in order") {
  for (const DType dtype : {DType::kF32, DType::kI8, DType::kI64, DType::kBool}) {
    INFO(std::string(dtype_name(dtype)));
    OpCase c;
    const auto data = [&](const Shape& sizes) {
      if (dtype == DType::kF32) return c.input(sizes);
      return dtype == DType::kBool ? c.whole(sizes, dtype, 0, 2) : c.whole(sizes, dtype, -100, 100);
    };
    for (const std::string reduction : {"none", "add", "mul", "max", "min"}) {
      c.add("ScatterElements",
            {data({4, 9, 11}), c.whole({3, 20, 10}, DType::kI64, -9, 9), data({3, 20, 10})},
            {{"axis", int64_t{1}}, {"reduction", reduction}});
      c.add("ScatterND", {data({3, 3, 5}), c.whole({2, 7, 2}, DType::kI32, -3, 3), data({2, 7, 5})},
            {{"reduction", reduction}});
    }
    c.check_strictly();
  }
}

TEST_CASE("scatters into a loop's value, which is also read before and after them") {
  OpCase body;
  const ValueId trip = body.input({}, DType::kI64);
  const ValueId goes_on = body.input({}, DType::kBool);
  const ValueId old = body.input({6, 4});
  const ValueId place = body.reshape(trip, {1, 1});
  const ValueId row = body.op("Sin", {body.op("ReduceSum", {old, body.ints({0})})});
  const ValueId once = body.op("ScatterND", {old, place, row}, {{"reduction", "add"}});
  const ValueId twice =
      body.op("ScatterND", {once, body.reshape(body.ints({5}), {1, 1}), row}, {{"reduction", "max"}});
  body.set_outputs({goes_on, twice, body.op("GatherND", {twice, place})});

  OpCase c;
  const ValueId start = c.op("Cos", {c.input({6, 4})});
  c.add("Loop", {c.builder.scalar(DType::kI64, 5), c.builder.scalar(DType::kBool, 1), start},
        {{"body", std::make_shared<const Graph>(body.graph)}, {"carried", int64_t{1}}}, 2);
  c.set_outputs({start});
  c.check_strictly(Accuracy::kClose);
}

TEST_CASE("a scatter names an index that is out of range") {
  OpCase c;
  const ValueId indices = c.whole({6}, DType::kI64, 0, 4);
  c.poke(indices, 2, -5);
  c.add("ScatterElements", {c.input({4}), indices, c.input({6})});
  c.check_fails("the index -5 is out of range for an axis of size 4");
}

TEST_CASE("running sums and products along short, long and strided lines") {
  for (const Shape& sizes : {Shape{5, 1, 1}, {3, 21, 4}, {2, 300, 2}, {1, 8300, 1}}) {
    INFO(shape_text(sizes));
    OpCase c;
    const ValueId floats = c.input(sizes);
    c.poke(floats, element_count(sizes) / 2, kInfinity);
    for (const ValueId x : {floats, c.whole(sizes, DType::kI32, -(1 << 30), 1 << 30)}) {
      for (const int64_t flag : {0, 1}) {
        const ValueId axis = c.builder.scalar(DType::kI64, 1);
        c.add("CumSum", {x, axis}, {{"exclusive", flag}, {"reverse", flag}});
        c.add("CumProd", {x, axis}, {{"exclusive", flag}, {"reverse", 1 - flag}});
      }
    }
    c.check_strictly();
  }
}

TEST_CASE("a max pool's indices") {
  OpCase c;
  const ValueId x = c.whole({2, 3, 6, 7}, DType::kF32, -3, 3);
  c.poison(x);
  for (const int64_t order : {0, 1}) {
    c.add("MaxPoolIndices", {x},
          {{"kernel_shape", Shape{3, 2}},
           {"strides", Shape{2, 1}},
           {"dilations", Shape{1, 2}},
           {"pads", Shape{1, 0, 1, 1}},
           {"storage_order", order}});
  }
  c.check_strictly();
}

TEST_CASE("an expectation passes its input on, or fails with its message") {
  OpCase c;
  const ValueId x = c.input({300});
  c.add("Expect", {x, c.op("Less", {x, c.number(2)})}, {{"message", "it is too large"}});
  c.check_strictly();
  c.poke(x, 299, 3);
  c.check_fails("it is too large");
}

TEST_CASE("a dynamic slice starts where the data say, within its input") {
  OpCase c;
  const ValueId start = c.whole({1}, DType::kI64, 14, 15);
  c.add("DynamicSlice", {c.input({4, 5}), start, c.ints({2, 3})});
  c.check_strictly();
  c.poke(start, 0, 15);
  c.check_fails("among the input's");
}

TEST_CASE("a range whose end is data needs no fallback") {
  OpCase c;
  const ValueId end = c.op("ArgMax", {c.input({90})}, {{"keepdims", int64_t{0}}});
  const ValueId range =
      c.op("Range", {c.builder.scalar(DType::kI64, -1), end, c.builder.scalar(DType::kI64, 1)});
  c.add("Gather", {c.input({90}), range});
  c.check_strictly();
}

}  // namespace
}  // namespace npurt
