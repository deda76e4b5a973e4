// Pools over any number of spatial axes, and Col2Im, which sums windows back.
#include <cmath>
#include <limits>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/nn/grid_offsets.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/nn/window_rule.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

void pool_rule(RuleContext& context) {
  const size_t axes = context.attributes().integers("kernel_shape").size();
  WindowDims window = declared_window(context, window_numbers(context, "kernel_shape", axes, 1));
  const Dims x = dims_of_rank(context, 0, "by kernel_shape, the input", static_cast<int>(axes) + 2);
  Dims result{x[0], x[1]};
  slide_window(context, window, std::span(x).subspan(2), read_auto_pad(context),
               context.attributes().integer("ceil_mode") != 0 ? Overhang::kAlways : Overhang::kIfTooShort,
               result);
  context.set_dims(0, std::move(result));
  context.set_parameters(window);
}

void max_pool_rule(RuleContext& context) {
  const DType dtype = context.dtype(0);
  context.require(is_float(dtype) || (is_integer(dtype) && dtype_bits(dtype) <= 32),
                  "the op does not take {}", dtype_name(dtype));
  pool_rule(context);
}

void max_pool_indices_rule(RuleContext& context) {
  context.set_dtype(0, DType::kI64);
  max_pool_rule(context);
}

void sum_pool_rule(RuleContext& context) {
  require_floats(context, {0});
  pool_rule(context);
}

// Calls visit(offset in the result, offset in the input) for every input element in every window.
template <typename Visit>
void for_each_member(const ReferenceArgs& args, const Visit& visit) {
  const Window window = read_window(args.parameters, args.symbols);
  const Shape& sizes = args.inputs[0].shape;
  const Shape image = spatial_sizes(sizes);
  const int64_t pixels = element_count(image);
  for (int64_t tap = 0, taps = element_count(window.kernel); tap < taps; ++tap) {
    poll_stop();
    const std::vector<int64_t> offsets =
        tap_offsets(window, image, spatial_sizes(args.outputs[0].shape), tap);
    int64_t target = 0;
    for (int64_t plane = 0; plane < sizes[0] * sizes[1]; ++plane) {
      for (const int64_t offset : offsets) {
        if (offset != kOutside) visit(target, plane * pixels + offset);
        ++target;
      }
    }
  }
}

// Where in `x` each window has its first NaN, or else its first maximum; kOutside if it holds only padding.
std::vector<int64_t> find_maxima(const ReferenceArgs& args, const std::vector<double>& x) {
  std::vector<int64_t> maxima(args.outputs[0].count(), kOutside);
  for_each_member(args, [&](int64_t target, int64_t source) {
    int64_t& best = maxima[target];
    if (best == kOutside || (!std::isnan(x[best]) && !(x[source] <= x[best]))) best = source;
  });
  return maxima;
}

void max_pool_reference(const ReferenceArgs& args) {
  const std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> y;
  for (const int64_t best : find_maxima(args, x)) {
    y.push_back(best == kOutside ? -std::numeric_limits<double>::infinity() : x[best]);
  }
  store_doubles(args.outputs[0], y);
}

int64_t column_major(int64_t offset, const Shape& image) {
  int64_t reversed = 0;
  for (auto size = image.rbegin(); size != image.rend(); ++size) {
    reversed = reversed * *size + offset % *size;
    offset /= *size;
  }
  return offset * element_count(image) + reversed;
}

void max_pool_indices_reference(const ReferenceArgs& args) {
  const Shape image = spatial_sizes(args.inputs[0].shape);
  const bool reorder = args.attributes.integer("storage_order") != 0;
  auto* index = args.outputs[0].as<int64_t>();
  for (const int64_t best : find_maxima(args, to_doubles(args.inputs[0]))) {
    *index++ = reorder && best != kOutside ? column_major(best, image) : best;
  }
}

std::vector<double> window_sums(const ReferenceArgs& args) {
  const std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> sums(args.outputs[0].count());
  for_each_member(args, [&](int64_t target, int64_t source) { sums[target] += x[source]; });
  return sums;
}

// For each position in a plane. What overhangs the padding never counts.
std::vector<double> average_divisors(const ReferenceArgs& args) {
  Window window = read_window(args.parameters, args.symbols);
  Shape image = spatial_sizes(args.inputs[0].shape);
  if (args.attributes.integer("count_include_pad") != 0) {
    for (size_t axis = 0; axis < image.size(); ++axis) {
      image[axis] += std::exchange(window.pads_begin[axis], 0) + window.pads_end[axis];
    }
    element_count(image);  // Offsets in the padded image must not overflow either.
  }
  const Shape positions = spatial_sizes(args.outputs[0].shape);
  std::vector<double> counts(element_count(positions));
  for (int64_t tap = 0, taps = element_count(window.kernel); tap < taps; ++tap) {
    poll_stop();
    const std::vector<int64_t> offsets = tap_offsets(window, image, positions, tap);
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += offsets[i] == kOutside ? 0 : 1;
  }
  return counts;
}

void average_pool_reference(const ReferenceArgs& args) {
  std::vector<double> y = window_sums(args);
  const std::vector<double> divisors = average_divisors(args);
  for (size_t i = 0; i < y.size(); ++i) y[i] /= std::max(divisors[i % divisors.size()], 1.0);
  store_doubles(args.outputs[0], y);
}

void sum_pool_reference(const ReferenceArgs& args) { store_doubles(args.outputs[0], window_sums(args)); }

struct Col2ImParameters {
  WindowDims window;
  Dims positions;  // Of the window, along each axis.

  Dims sizes() const { return join_dims({window.sizes(), positions}); }
  bool operator==(const Col2ImParameters&) const = default;
};

void col2im_rule(RuleContext& context) {
  require_floats(context, {0});
  const Dim axes = dims_of_rank(context, 1, "image_shape", 1)[0];
  if (axes.is_constant() && axes.constant() <= kMaxContents) {
    context.set_rank(0, static_cast<int>(axes.constant()) + 2);
  }
  require_dims(context, 2, "block_shape", {axes});
  const Dims image = context.contents(1);
  WindowDims window = declared_window(context, context.contents(2));
  context.require(window.kernel.size() == image.size(), "block_shape and image_shape differ in length");
  Dims positions;
  slide_window(context, window, image, AutoPad::kNotSet, Overhang::kNever, positions);
  const Dims x = dims_of_rank(context, 0, "the input", 3);
  Dims result{x[0], floor_div(x[1], product(window.kernel))};
  require_dims(context, 0, "the input", {x[0], result[1] * product(window.kernel), product(positions)});
  result.insert(result.end(), image.begin(), image.end());
  context.set_dims(0, std::move(result));
  context.set_parameters(Col2ImParameters{window, positions});
}

void col2im_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.outputs[0].shape;
  const Shape image = spatial_sizes(sizes);
  const auto& parameters = args.parameters.as<Col2ImParameters>();
  const Window window = parameters.window.evaluate(args.symbols);
  const Shape positions = evaluate(parameters.positions, args.symbols);
  const int64_t pixels = element_count(image);
  const std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> y(args.outputs[0].count());
  for (int64_t tap = 0, taps = element_count(window.kernel); tap < taps; ++tap) {
    poll_stop();
    const std::vector<int64_t> offsets = tap_offsets(window, image, positions, tap);
    for (int64_t plane = 0; plane < sizes[0] * sizes[1]; ++plane) {
      const double* column = x.data() + (plane * taps + tap) * std::ssize(offsets);
      for (size_t i = 0; i < offsets.size(); ++i) {
        if (offsets[i] != kOutside) y[plane * pixels + offsets[i]] += column[i];
      }
    }
  }
  store_doubles(args.outputs[0], y);
}

Attributes pool_defaults(Attributes others = {}) {
  others.set("ceil_mode", int64_t{0});
  return window_defaults(std::move(others));
}

}  // namespace

std::vector<OpDef> pooling_ops() {
  return {
      // NaN propagates. A window of nothing but padding gives the lowest value.
      {.name = "MaxPool",
       .defaults = pool_defaults(),
       .rule = max_pool_rule,
       .reference = max_pool_reference,
       .bound = bound_by_first_input},
      // The second output of ONNX's MaxPool.
      {.name = "MaxPoolIndices",
       .defaults = pool_defaults({{"storage_order", int64_t{0}}}),
       .rule = max_pool_indices_rule,
       .reference = max_pool_indices_reference},
      // A window with nothing to count gives zero.
      {.name = "AveragePool",
       .defaults = pool_defaults({{"count_include_pad", int64_t{0}}}),
       .rule = sum_pool_rule,
       .reference = average_pool_reference,
       .bound = bound_by_first_input},
      {.name = "SumPool",
       .defaults = pool_defaults(),
       .rule = sum_pool_rule,
       .reference = sum_pool_reference},
      {.name = "Col2Im",
       .min_inputs = 3,
       .max_inputs = 3,
       .roles = {kDataInput, kParameterInput, kParameterInput},
       .defaults = {{"dilations", Shape{}}, {"pads", Shape{}}, {"strides", Shape{}}},
       .rule = col2im_rule,
       .reference = col2im_reference},
  };
}

}  // namespace npurt
