// Random expressions, each as a Dim and as plain integers at a few sets of symbol values.
#pragma once

#include <cmath>
#include <random>

#include "graph/sizes/dim.h"

namespace npurt {

struct Sampled {
  Dim dim;
  Shape values;  // One for each point.
};

class RandomDims {
 public:
  static constexpr int kSymbols = 3;

  explicit RandomDims(unsigned seed) : random_(seed), points_{Shape(kSymbols, 1)} {
    for (const int largest : {2, 3, 4, 4, 9, 9, 20, 40}) {
      points_.push_back({between(1, largest), between(1, largest), between(1, largest)});
    }
  }

  const std::vector<Shape>& points() const { return points_; }
  int64_t between(int low, int high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

  Sampled draw(int depth) {
    if (depth == 0) return between(0, 2) == 0 ? constant(between(-4, 9)) : symbol();
    const int64_t op = between(0, 4);
    Sampled a = draw(depth - 1);
    const Sampled b = op == 3 ? constant(between(1, 6)) : op == 4 ? symbol() : draw(between(0, depth - 1));
    a.dim = op == 0   ? a.dim + b.dim
            : op == 1 ? a.dim - b.dim
            : op == 2 ? a.dim * b.dim
                      : floor_div(a.dim, b.dim);
    for (size_t i = 0; i < points_.size(); ++i) {
      const int64_t x = a.values[i];
      const int64_t y = b.values[i];
      a.values[i] = op == 0   ? x + y
                    : op == 1 ? x - y
                    : op == 2 ? x * y
                              : std::llround(std::floor(1.0 * x / y));
    }
    return a;
  }

 private:
  Sampled constant(int64_t value) const { return {value, Shape(points_.size(), value)}; }

  Sampled symbol() {
    const auto index = static_cast<int>(between(0, kSymbols - 1));
    Sampled result{Dim::symbol(index)};
    for (const Shape& point : points_) result.values.push_back(point[index]);
    return result;
  }

  std::mt19937 random_;
  std::vector<Shape> points_;
};

}  // namespace npurt
