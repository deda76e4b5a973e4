#include "graph/magnitude.h"

#include <algorithm>

#include "graph/half_precision.h"

namespace npurt {

double bound_by_one(const BoundArgs& /*args*/) { return 1; }

double bound_by_first_input(const BoundArgs& args) { return args.inputs[0].largest; }

double bound_by_float_inputs(const BoundArgs& args) {
  double largest = 0;
  for (size_t index = 0; index < args.inputs.size(); ++index) {
    const ValueId input = args.node.inputs[index];
    if (input != kNoValue && is_float(args.graph.dtype(input)))
      largest = std::max(largest, args.inputs[index].largest);
  }
  return largest;
}

double multiply_bounds(double a, double b) {
  return a < kLargestFloat16 && b < kLargestFloat16 ? a * b : kUnbounded;
}

}  // namespace npurt
