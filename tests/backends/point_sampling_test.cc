// GridSample and RoiAlign against the reference device.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

template <class Check>
void for_each_grid_sampler(Check check) {
  for (const std::string mode : {"linear", "nearest"}) {
    for (const std::string padding : {"zeros", "border", "reflection"}) {
      for (const int64_t align : {0, 1}) {
        INFO(mode, " with ", padding, " and align_corners ", align);
        check(Attributes{{"mode", mode}, {"padding_mode", padding}, {"align_corners", align}},
              mode == "nearest" ? Accuracy::kExact : Accuracy::kClose);
      }
    }
  }
}

TEST_CASE("grid sample at random points in and around the image") {
  // The last has several runs of points, groups of channels and tasks.
  const Shape cases[][2] = {{{2, 3, 5, 7}, {2, 3, 11, 2}},
                            {{1, 2, 1, 1}, {1, 1, 5, 2}},
                            {{1, 2, 1, 2}, {1, 4, 8, 2}},
                            {{1, 1, 2, 9001}, {1, 7, 9, 2}},
                            {{2, -35, -6, 1}, {2, 23, 25, 2}}};
  for_each_grid_sampler([&](const Attributes& attributes, Accuracy accuracy) {
    for (const auto& [image, points] : cases) {
      const std::string description = shape_text(image);
      INFO(description);
      ModelCase c;
      const ValueId x = c.input(image);
      const ValueId grid = c.op("Mul", {c.input(points), c.number(image[1] == 3 ? 4 : 2)});
      c.check_tuned({c.op("GridSample", {x, grid}, attributes)}, accuracy);
    }
  });
}

TEST_CASE("grid sample at centres, edges, ties and coordinates that are huge or NaN") {
  std::vector<double> coordinates{kNaN};
  for (const double size : {kInfinity, 3e38, 1e16, 1e15, 123456789.0, 1.0000001, 0.99999994, 0.2, 0.4, 0.6})
    coordinates.insert(coordinates.end(), {size, -size});
  for (int eighths = -12; eighths <= 12; ++eighths) coordinates.push_back(eighths / 8.0);
  const int64_t count = std::ssize(coordinates);
  for_each_grid_sampler([&](const Attributes& attributes, Accuracy accuracy) {
    ModelCase c;
    const ValueId x = c.input({1, 4, 5, 4});
    c.poison(x);
    const ValueId grid = c.input({1, count, count, 2});
    for (int64_t point = 0; point < count * count; ++point) {
      c.poke(grid, 2 * point, coordinates[point % count]);
      c.poke(grid, 2 * point + 1, coordinates[point / count]);
    }
    c.check_tuned({c.op("GridSample", {x, grid}, attributes)}, accuracy);
  });
}

struct RoiCase : ModelCase {
  // Regions lie inside, across the edges and beyond; some are empty, inside out or on whole pixels.
  explicit RoiCase(int64_t channels, DType item_dtype = DType::kI64)
      : x(input({2, channels, 9, 12})), items(input({kRegions}, item_dtype)) {
    std::mt19937 random(1);
    for (int64_t i = 0; i < 4 * kRegions; ++i) {
      const double edge = static_cast<double>(random() % 2400) / 100 - 6 + (i % 4 < 2 ? 0 : 12);
      edges.push_back(i < 4 ? 5 : (i < 20 ? 2 * std::round(edge / 2) : (i < 28 ? 7 * (edge - 12) : edge)));
      poke(items, i / 4, static_cast<double>(random() % 2));
    }
  }

  // The regions are a constant, as the check first runs on inputs that are all NaN.
  ValueId align(const Attributes& attributes) {
    return op("RoiAlign", {x, builder.constant(from_doubles(DType::kF32, {kRegions, 4}, edges)), items},
              attributes);
  }

  static constexpr int64_t kRegions = 24;
  ValueId x;
  ValueId items;
  std::vector<double> edges;
};

TEST_CASE("roi align in each mode, on plain and blocked images") {
  for (const std::string mode : {"avg", "max"}) {
    for (const std::string transform : {"half_pixel", "output_half_pixel"}) {
      for (const int64_t ratio : {0, 1, 3}) {
        for (const int64_t channels : {3, -9, 83}) {
          INFO(mode, " ", transform, " with the ratio ", ratio, " on ", channels, " channels");
          RoiCase c(channels, channels == 3 ? DType::kI32 : DType::kI64);
          if (channels > 0) c.poison(c.x);
          c.check_tuned({c.align({{"mode", mode},
                                  {"coordinate_transformation_mode", transform},
                                  {"sampling_ratio", ratio},
                                  {"spatial_scale", 0.5},
                                  {"output_height", int64_t{4}},
                                  {"output_width", int64_t{5}}})});
        }
      }
    }
  }
}

TEST_CASE("roi align with samples as dense as they get") {
  RoiCase c(16);
  std::ranges::copy(std::array{-0.6, -0.6, 13.5, 39.5}, c.edges.begin());
  c.check_tuned({c.align({{"output_height", int64_t{40}}, {"output_width", int64_t{14}}})});
}

TEST_CASE("roi align refuses a region that it cannot sample") {
  RoiCase c(16);
  const char* message = nullptr;
  SUBCASE("outside the batch") { c.poke(c.items, 7, 2), message = "item 2 of a batch of 2"; }
  SUBCASE("at NaN") { c.edges[9] = kNaN, message = "has the coordinate"; }
  SUBCASE("too large") { c.edges[10] = 1e9, message = "samples across a bin"; }
  c.set_outputs({c.align({})});
  Session session(c.model(), 2);
  CHECK_THROWS_WITH(session.run(c.inputs), doctest::Contains(message));
}

TEST_CASE("sampling gives the same bits on any number of threads") {
  RoiCase c(70);
  const ValueId regions = c.align({{"output_height", int64_t{7}}, {"output_width", int64_t{7}}});
  const ValueId points = c.op("GridSample", {c.x, c.input({2, 30, 41, 2})});
  const ValueId pixels =
      c.op("Resize", {c.x, kNoValue, kNoValue, c.ints({2, 150, 31, 12})}, {{"mode", "cubic"}});
  c.set_outputs({regions, points, pixels});
  const auto bits_on = [&](int threads) {
    Session session(c.model(), threads);
    session.run(c.inputs);
    std::vector<std::byte> bits;
    for (const Tensor& y : outputs_of(session)) bits.insert(bits.end(), y.bytes().begin(), y.bytes().end());
    return bits;
  };
  const std::vector<std::byte> alone = bits_on(1);
  for (const int threads : {2, 5}) CHECK((bits_on(threads) == alone));
}

}  // namespace
}  // namespace npurt
