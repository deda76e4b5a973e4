#include "graph/ops/nn/rotary.h"

#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

void rotary_rule(RuleContext& context) {
  const int64_t parts = rotary_mode(context.attributes()) == RotaryMode::kQuarter ? 4 : 2;
  require_floats(context, {0, 1, 2});
  context.require(context.rank(0) > 0, "the input is a scalar");
  const Dim width = context.dims(0).back();
  Dims dims = context.broadcast(context.broadcast(context.dims(0), context.dims(1)), context.dims(2));
  context.require(context.env().expect_equal(floor_div(width, parts) * parts, width),
                  "this mode needs a last axis that is a multiple of {}", parts);
  dims.back() = width;  // It is even or empty, so it is never the one that broadcasts.
  context.set_dims(0, std::move(dims));
}

// With the sizes of the result.
std::vector<double> broadcast_doubles(const Tensor& tensor, const Tensor& result) {
  std::vector<double> values(result.count());
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = index;
    for (int back = 1; back <= tensor.rank(); ++back) {
      const int64_t size = tensor.shape.end()[-back];
      source += rest % size * stride;
      stride *= size;
      rest /= result.shape.end()[-back];
    }
    values[index] = load_double(tensor.dtype, tensor.data, source);
  }
  return values;
}

void rotary_reference(const ReferenceArgs& args) {
  const Tensor& result = args.outputs[0];
  const std::vector<double> x = broadcast_doubles(args.inputs[0], result);
  const std::vector<double> cos = broadcast_doubles(args.inputs[1], result);
  const std::vector<double> sin = broadcast_doubles(args.inputs[2], result);
  const RotaryMode mode = rotary_mode(args.attributes);
  std::vector<double> y(x.size());
  for (int64_t row = 0; row < std::ssize(y); row += result.shape.back()) {
    for_each_pair(mode, result.shape.back(), [&](int64_t a, int64_t b, int64_t i, int64_t j) {
      y[row + i] = x[row + a] * cos[row + i] - x[row + b] * sin[row + i];
      y[row + j] = x[row + b] * cos[row + j] + x[row + a] * sin[row + j];
    });
  }
  store_doubles(result, y);
}

double rotary_bound(const BoundArgs& args) {
  return multiply_bounds(args.inputs[0].largest, args.inputs[1].largest + args.inputs[2].largest);
}

}  // namespace

RotaryMode rotary_mode(const Attributes& attributes) {
  const int64_t mode = attributes.integer("mode");
  if (mode < 0 || mode > static_cast<int64_t>(RotaryMode::kInterleaveHalf)) {
    fail(ErrorCode::kInvalidArgument,
         "the rotary mode {} is unknown; use 0 (half), 1 (interleave), 2 (quarter) or 3 (interleave-half)",
         mode);
  }
  return static_cast<RotaryMode>(mode);
}

std::vector<OpDef> rotary_ops() {
  return {{.name = "Rotary",
           .min_inputs = 3,
           .max_inputs = 3,
           .defaults = {{"mode", int64_t{0}}},
           .rule = rotary_rule,
           .reference = rotary_reference,
           .bound = rotary_bound}};
}

}  // namespace npurt
