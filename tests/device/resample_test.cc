// Resize, Pad, GridSample and RoiAlign.
#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "device/op_case.h"

namespace npurt {
namespace {

ValueId resized(OpCase& c, ValueId x, const Shape& sizes, const Attributes& attributes) {
  return c.op("Resize", {x, kNoValue, kNoValue, c.ints(sizes)}, attributes);
}

TEST_CASE("resize in each mode and transform, along any axes") {
  const Shape cases[][2] = {
      {{2, 11, 5, 7}, {2, 11, 9, 4}}, {{1, 4, 3, 16}, {1, 7, 6, 16}}, {{9}, {20}}, {{3, 4, 5}, {5, 1, 8}}};
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    INFO(mode);
    OpCase c;
    for (const auto& [sizes, result] : cases) {
      const ValueId x = c.input(sizes);
      c.poison(x);
      for (const std::string transform : {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                          "align_corners", "asymmetric", "tf_half_pixel_for_nn"}) {
        const int64_t is_unusual = mode != "nearest" && transform == "pytorch_half_pixel";
        c.set_outputs({resized(c, x, result,
                               {{"mode", mode},
                                {"coordinate_transformation_mode", transform},
                                {"antialias", is_unusual},
                                {"exclude_outside", is_unusual}})});
      }
    }
    c.check_strictly(mode == "nearest" ? Accuracy::kExact : Accuracy::kClose);
  }
}

TEST_CASE("resize rounds bytes as the reference does, and moves integers whole") {
  OpCase c;
  for (const std::string mode : {"linear", "cubic"}) {
    c.set_outputs(
        {resized(c, c.whole({1, 6, 9, 3}, DType::kU8, 0, 256), {1, 18, 6, 3}, {{"mode", mode}}),
         resized(c, c.whole({1, 3, 6, 9}, DType::kI8, -128, 128), {1, 3, 9, 15}, {{"mode", mode}})});
  }
  c.set_outputs({resized(c, c.whole({2, 3, 5}, DType::kI64, -(int64_t{1} << 40), 0), {2, 7, 5}, {})});
  c.check_strictly();
}

TEST_CASE("resize and pad keep the channels last between convolutions") {
  for (const std::string mode : {"nearest", "linear"}) {
    OpCase c;
    const ValueId x = c.conv(c.input({1, 3, -4, -6}), 16, 3);
    const ValueId scales = c.builder.constant(Tensor::of<float>(DType::kF32, {4}, {1, 1, 2, 2}));
    const ValueId large = c.op("Resize", {x, kNoValue, scales}, {{"mode", mode}});
    const ValueId padded = c.op("Pad", {large, c.ints({0, 0, 1, 2, 0, 0, 1, 0})}, {{"mode", "reflect"}});
    c.check({c.op("Resize", {c.conv(padded, 5, 3), kNoValue, scales}, {{"mode", mode}})});
    c.check_steps("vector conv resize pad conv resize");
  }
}

TEST_CASE("resize into a join, and before a sum") {
  OpCase c;
  const ValueId fine = c.conv(c.input({2, 3, 6, 8}), 8, 3);
  const ValueId coarse = c.conv(fine, 8, 3, 2);
  const ValueId joined = c.op("Concat", {resized(c, coarse, {2, 8, 6, 8}, {}), fine}, {{"axis", int64_t{1}}});
  const ValueId sum = c.op("Add", {resized(c, coarse, {2, 8, 6, 8}, {{"mode", "linear"}}), fine});
  c.check({c.conv(joined, 4, 3), c.conv(sum, 4, 3)});
}

TEST_CASE("pad in each mode, with crops and open sizes") {
  for (const DType dtype : {DType::kF32, DType::kU8, DType::kI64}) {
    INFO(std::string(dtype_name(dtype)));
    OpCase c;
    const ValueId x = c.whole({3, -4, 9}, dtype, 1, 200);
    for (const std::string mode : {"constant", "edge", "reflect", "wrap"}) {
      for (const Shape& pads : {Shape{0, 5, 0, 0, -1, 0}, {1, 0, -2, 2, 0, 11}})
        c.add("Pad", {x, c.ints(pads), c.builder.scalar(dtype, 7)}, {{"mode", mode}});
    }
    c.add("Pad", {x, c.join({c.ints({0, 0}), c.sizes(x, 1, 2), c.ints({0, 0, 1})})});
    c.check_strictly();
  }
}

TEST_CASE("grid sample in each mode, in one to three dimensions") {
  const Shape cases[][2] = {
      {{2, 11, 4, 5}, {2, 3, 7, 2}}, {{1, 2, 6}, {1, 9, 1}}, {{1, 3, 2, 1, 4}, {1, 2, 3, 4, 3}}};
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    INFO(mode);
    OpCase c;
    for (const auto& [image, points] : cases) {
      const ValueId x = c.input(image);
      const ValueId near = c.input(points);
      c.poke(near, 3, kNaN);
      const ValueId grid = c.op("Mul", {near, c.number(2)});
      for (const std::string padding : {"zeros", "border", "reflection"}) {
        for (const int64_t align : {0, 1})
          c.add("GridSample", {x, grid},
                {{"mode", mode}, {"padding_mode", padding}, {"align_corners", align}});
      }
    }
    c.check_strictly(Accuracy::kClose);
  }
}

TEST_CASE("grid sample and roi align read a convolution's result where it lies") {
  OpCase c;
  const ValueId x = c.conv(c.input({2, 3, 7, 9}), 16, 3);
  const ValueId regions = c.whole({5, 4}, DType::kF32, -3, 22);
  const ValueId items = c.whole({5}, DType::kI64, 0, 2);
  const auto align = [&](const char* mode) {
    return c.op("RoiAlign", {x, regions, items},
                {{"mode", mode},
                 {"output_height", int64_t{2}},
                 {"output_width", int64_t{3}},
                 {"spatial_scale", 0.45}});
  };
  c.check({c.conv(c.op("GridSample", {x, c.input({2, 3, 4, 2})}), 4, 3), c.conv(align("avg"), 4, 3),
           align("max")});
  c.check_steps("vector conv grid_sample roi_align conv conv roi_align");
}

TEST_CASE("roi align reports a region that it cannot sample") {
  OpCase c;
  const ValueId regions = c.whole({3, 4}, DType::kF32, 0, 5);
  const ValueId items = c.whole({3}, DType::kI32, 0, 2);
  c.add("RoiAlign", {c.input({2, 3, 5, 5}), regions, items});
  const char* message = nullptr;
  SUBCASE("outside the batch") { c.poke(items, 1, 2), message = "batch"; }
  SUBCASE("at NaN") { c.poke(regions, 5, kNaN), message = "has the coordinate"; }
  SUBCASE("too large") { c.poke(regions, 6, 1e9), message = "samples across a bin"; }
  c.check_fails(message);
}

TEST_CASE("deformable convolutions with groups, masks and ragged tiles") {
  OpCase c;
  const ValueId x = c.input({2, 12, 5, 7});
  const ValueId shifts = c.input({2, 3 * 6 * 2, 5, 4});
  c.poke(shifts, 9, kNaN);
  c.poke(shifts, 50, kInfinity);
  c.add("DeformConv",
        {x, c.scaled_weights({10, 6, 3, 2}, 36), c.weights({10}), c.op("Mul", {shifts, c.number(3)}),
         c.input({2, 3 * 6, 5, 4})},
        {{"group", int64_t{2}},
         {"offset_group", int64_t{3}},
         {"pads", Shape{1, 1, 1, 1}},
         {"strides", Shape{1, 2}},
         {"dilations", Shape{1, 2}}});
  c.add("DeformConv", {x, c.scaled_weights({131, 12, 1, 1}, 12), kNoValue, c.input({2, 2, 5, 7})});
  c.check_strictly(Accuracy::kClose);
}

TEST_CASE("a deformable convolution between two plain ones") {
  OpCase c;
  const ValueId x = c.conv(c.input({1, 3, 5, 6}), 8, 3);
  const ValueId y =
      c.op("DeformConv", {x, c.scaled_weights({16, 8, 3, 3}, 72), kNoValue, c.input({1, 18, 3, 4})});
  c.check({c.conv(y, 4, 3)});
  c.check_steps("vector conv deform_conv conv");
}

}  // namespace
}  // namespace npurt
