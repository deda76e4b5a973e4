// Gather and Resize against the reference device.
#include <doctest/doctest.h>

#include <random>

#include "runtime/model_case.h"

namespace npurt {
namespace {

TEST_CASE("gather on every axis and element size, with negative indices") {
  const Shape sizes{5, 19, 33};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kU8, DType::kI64}) {
    for (const int64_t axis : {0, 1, 2}) {
      INFO(std::string(dtype_name(dtype)), " along axis ", axis);
      ModelCase c;
      const ValueId indices = c.input({2, 9}, axis == 1 ? DType::kI32 : DType::kI64);
      for (int64_t i = 0; i < 18; ++i)
        c.poke(indices, i, static_cast<double>(i * 7 % (2 * sizes[axis]) - sizes[axis]));
      c.check_tuned({c.op("Gather", {c.input(sizes, dtype), indices}, {{"axis", axis}})}, Accuracy::kExact);
    }
  }
}

TEST_CASE("gather looks many tokens up in a table that a product shares") {
  ModelCase c;
  const ValueId tokens = c.input({3, 700}, DType::kI64);
  for (int64_t i = 0; i < 2100; ++i) c.poke(tokens, i, static_cast<double>(i * i % 101));
  const ValueId table = c.weights({101, 70});
  c.check_tuned({c.op("Gather", {table, tokens}), c.op("MatMul", {c.input({3, 101}), table})});
}

// Between convolutions, the image is blocked.
void check_resize(const Shape& image, const Shape& size, const Attributes& attributes,
                  bool between_convolutions) {
  INFO(shape_text(image), " to ", shape_text(size), ", between convolutions: ", between_convolutions);
  ModelCase c;
  const auto convolved = [&](ValueId x) {
    Shape kernel(image.size(), 1);
    kernel[0] = kernel[1] = image[1];
    return between_convolutions ? c.op("Conv", {x, c.weights(kernel)}) : x;
  };
  Shape sizes{image[0], image[1]};
  sizes.insert(sizes.end(), size.begin(), size.end());
  c.set_outputs({convolved(
      c.op("Resize", {convolved(c.input(image)), kNoValue, kNoValue, c.ints(sizes)}, attributes))});
  c.check_on_every_isa();
}

TEST_CASE("resize in each mode, up and down") {
  const Shape cases[][2] = {{{2, 19, 5, 7}, {10, 14}}, {{1, 3, 9, 11}, {20, 5}},
                            {{1, 32, 1, 1}, {3, 4}},   {{1, 17, 6, 5}, {1, 5}},
                            {{1, 18, 21}, {50}},       {{1, 5, 3, 4, 5}, {5, 8, 4}}};
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    for (const std::string transform : {"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"}) {
      INFO(mode, " ", transform);
      const Attributes attributes{
          {"mode", mode},
          {"coordinate_transformation_mode", transform},
          {"nearest_mode", transform == "asymmetric" ? "floor" : "round_prefer_floor"},
          {"antialias", int64_t{mode != "nearest" && transform == "pytorch_half_pixel"}}};
      for (const auto& [image, size] : cases) {
        for (const bool between_convolutions : {false, true})
          check_resize(image, size, attributes, between_convolutions);
      }
    }
  }
}

// Bytes cover their whole range, so that cubic overshoots saturate, and must round as the reference does.
void check_pixel_resize(DType dtype, const Shape& image, const Shape& sizes, const Attributes& attributes) {
  INFO(std::string(dtype_name(dtype)), " ", shape_text(image), " to ", shape_text(sizes));
  ModelCase c;
  const ValueId x = c.input(image, dtype);
  std::mt19937 random(1);
  for (int64_t i = 0; i < element_count(image) && !is_float(dtype); ++i)
    c.poke(x, i, static_cast<double>(random() % 256) - (dtype == DType::kI8 ? 128 : 0));
  if (is_float(dtype)) c.poison(x);
  const bool is_exact = !is_float(dtype) || attributes.text("mode") == "nearest";
  c.check_tuned({c.op("Resize", {x, kNoValue, kNoValue, c.ints(sizes)}, attributes)},
                is_exact ? Accuracy::kExact : Accuracy::kClose);
}

TEST_CASE("resize with channels last, and of bytes") {
  const Shape cases[][2] = {{{2, 5, 7, 3}, {2, 15, 10, 3}}, {{1, 9, 11, 19}, {1, 4, 22, 19}},
                            {{1, 6, 9, 1}, {1, 9, 3, 1}},   {{1, 1, 1, 2}, {1, 3, 2, 2}},
                            {{2, 3, 7, 9}, {2, 3, 21, 13}}, {{2, 3, 7, 5}, {2, 3, 7, 30}},
                            {{2, 7, 5}, {2, 12, 5}},        {{9, 8, 4}, {6, 12, 4}}};
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    for (const std::string transform : {"half_pixel", "align_corners"}) {
      INFO(mode, " ", transform);
      const Attributes attributes{{"mode", mode},
                                  {"coordinate_transformation_mode", transform},
                                  {"antialias", int64_t{mode != "nearest" && transform == "align_corners"}}};
      for (const DType dtype : {DType::kF32, DType::kU8, DType::kI8}) {
        for (const auto& [image, sizes] : cases) check_pixel_resize(dtype, image, sizes, attributes);
      }
    }
  }
}

TEST_CASE("resize with channels last in several tasks, and of other dtypes in nearest mode") {
  for (const std::string mode : {"nearest", "linear"})
    check_pixel_resize(DType::kU8, {3, 23, 31, 3}, {3, 115, 100, 3}, {{"mode", mode}});
  for (const DType dtype : {DType::kI16, DType::kI64})
    check_pixel_resize(dtype, {1, 2, 5, 7}, {1, 2, 11, 4}, {{"mode", "nearest"}});
}

TEST_CASE("resize by scales keeps NaN and infinities where the reference puts them") {
  for (const std::string mode : {"nearest", "linear"}) {
    CAPTURE(mode);
    ModelCase c;
    const ValueId x = c.input({1, 19, 6, 7});
    c.poison(x);
    const ValueId scales = c.builder.constant(Tensor::of<float>(DType::kF32, {4}, {1, 1, 2, 3}));
    c.set_outputs({c.op("Resize", {x, kNoValue, scales}, {{"mode", mode}})});
    c.check_on_every_isa();
  }
}

}  // namespace
}  // namespace npurt
