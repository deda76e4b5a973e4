// How large an op's results can be, given how large its inputs are. A device takes a half model's factors in
// 16 bits only where that proves them to fit.
#pragma once

#include <limits>
#include <span>

#include "graph/graph.h"

namespace npurt {

inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// What is known of the absolute values of a tensor's elements.
struct Magnitude {
  double least = 0;
  double largest = kUnbounded;
  double column_sum = kUnbounded;  // The largest sum over all axes but the last.
};

struct BoundArgs {
  const Graph& graph;
  const Node& node;
  std::span<const Magnitude> inputs;
};

// For OpDef::bound.
double bound_by_one(const BoundArgs& args);
double bound_by_first_input(const BoundArgs& args);
double bound_by_float_inputs(const BoundArgs& args);

// No bound where either factor is beyond float16.
double multiply_bounds(double a, double b);

}  // namespace npurt
