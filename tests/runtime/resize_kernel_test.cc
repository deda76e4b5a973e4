#include <doctest/doctest.h>

#include <limits>

#include "formats/element.h"
#include "runtime/kernel_case.h"

namespace npurt {
namespace {

ValueId resize(KernelCase& c, ValueId x, std::vector<double> scales, Attributes attributes = {}) {
  scales.insert(scales.begin(), {1, 1});
  return c.op("Resize",
              {x, kNoValue, c.builder.constant(from_doubles(DType::kF32, {std::ssize(scales)}, scales))},
              std::move(attributes));
}

TEST_CASE("resize takes every mode on plain and blocked images") {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* transform : {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn"}) {
      INFO(std::string(mode), " ", std::string(transform));
      const Attributes attributes{{"mode", mode}, {"coordinate_transformation_mode", transform}};
      KernelCase plain;
      CHECK(plain.checked_kernels({resize(plain, plain.input({-2, 3, -7, -9}), {0.6, 2.4}, attributes)}) ==
            "resize");
      KernelCase blocked;
      const ValueId x = blocked.conv(blocked.input({2, 3, 5, 11}), 21);
      CHECK(blocked.checked_kernels({blocked.conv(resize(blocked, x, {3, 0.7}, attributes), 16)}) ==
            "conv resize conv");
    }
  }
}

TEST_CASE_FIXTURE(KernelCase, "resize") {
  const Attributes linear{{"mode", "linear"}};
  SUBCASE("of one axis") {
    CHECK(checked_kernels({resize(*this, input({2, 3, 19}), {2.5}, linear)}) == "resize");
  }
  SUBCASE("of three axes") {
    CHECK(checked_kernels({resize(*this, input({1, 2, 5, 4, 3}), {1.5, 0.5, 2}, {{"mode", "cubic"}})}) ==
          "resize");
  }
  SUBCASE("to one pixel") {
    CHECK(checked_kernels({resize(*this, input({1, 3, 4, 4}), {0.25, 0.25}, linear)}) == "resize");
  }
  SUBCASE("with antialiasing") {
    const Attributes smooth{{"mode", "cubic"}, {"antialias", int64_t{1}}, {"exclude_outside", int64_t{1}}};
    CHECK(checked_kernels({resize(*this, input({1, 3, 41, 57}), {0.2, 0.3}, smooth)}) == "resize");
  }
  SUBCASE("in several bands and tasks, with a plain addend") {
    const ValueId y = resize(*this, input({1, 3, 50, 40}), {4, 4}, linear);
    CHECK(checked_kernels({op("Add", {y, input({1, 3, 200, 160})})}) == "resize");
  }
  SUBCASE("with a pyramid's Add in its epilogue") {
    const ValueId lateral = conv(input({2, 3, 38, 46}), 40);
    const ValueId y = op("Add", {resize(*this, conv(input({2, 3, 19, 23}), 40), {2, 2}), lateral});
    CHECK(checked_kernels({conv(y, 16)}) == "conv conv resize conv");
  }
  SUBCASE("of a class map changes the layout before it grows") {
    CHECK(checked_kernels({resize(*this, conv(input({1, 3, 5, 6}), 21), {8, 8}, linear)}) ==
          "conv convert resize");
  }
  SUBCASE("copies special values in nearest mode, and along an axis that stays") {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const ValueId x =
        input(from_doubles(DType::kF32, {1, 1, 2, 3}, {-0.0, kInfinity, 1, kInfinity - kInfinity, 0, 2}));
    const ValueId rows = input(from_doubles(DType::kF32, {1, 1, 2, 1}, {kInfinity - kInfinity, 1}));
    CHECK(checked_kernels({resize(*this, x, {2, 3}), resize(*this, rows, {1, 2}, linear)}, 0) ==
          "resize resize");
  }
  SUBCASE("of channels is that of NHWC rows") {
    CHECK(checked_kernels({op("Resize", {input({1, 2, 3, 3}), kNoValue, kNoValue, ints({1, 4, 3, 3})})}) ==
          "pixel_resize");
  }
}

}  // namespace
}  // namespace npurt
