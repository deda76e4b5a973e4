// RoiAlign and MaxRoiPool, which pool each region of an image [N, C, H, W] to a fixed size.
#include "graph/ops/detection/roi_pooling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

// Returns the number of regions.
Dim roi_rule(RuleContext& context, int64_t columns, const Shape& pooled) {
  require_floats(context, {0, 1});
  context.require(pooled.size() == 2 && pooled[0] >= 1 && pooled[1] >= 1,
                  "the pooled size must be a positive height and width, not {}", shape_text(pooled));
  const Dims x = dims_of_rank(context, 0, "the input", 4);
  Dim regions = dims_of_rank(context, 1, "the regions", 2)[0];
  require_dims(context, 1, "the regions", {regions, columns});
  context.require(context.env().expect_at_least(x[2] * x[3], 1), "the image is empty");
  context.set_dims(0, {regions, x[1], pooled[0], pooled[1]});
  return regions;
}

void roi_align_rule(RuleContext& context) {
  const Attributes& attributes = context.attributes();
  const RoiAlignSettings checked(attributes);
  context.require(is_integer(context.dtype(2)), "the batch indices must be integers");
  const Dim regions =
      roi_rule(context, 4, {attributes.integer("output_height"), attributes.integer("output_width")});
  require_dims(context, 2, "the batch indices", {regions});
}

void max_roi_pool_rule(RuleContext& context) {
  roi_rule(context, 5, context.attributes().integers("pooled_shape"));
}

// The offset of a batch item in `x`.
int64_t item_offset(const Tensor& x, double item) {
  return roi_item(item, x.shape[0]) * (x.count() / x.shape[0]);
}

// In float32, since the number of samples and the bins' edges jump with the last bit.
float scaled_edge(double edge, float scale) {
  const float scaled = static_cast<float>(edge) * scale;
  if (!std::isfinite(scaled)) fail(ErrorCode::kInvalidArgument, "a region has the coordinate {}", scaled);
  return scaled;
}

using Bin = std::vector<RoiSample>;

std::vector<Bin> sample_bins(const ReferenceArgs& args, int axis, double from, double to) {
  std::vector<Bin> bins(args.outputs[0].shape[axis]);
  const RoiAxis region =
      RoiAlignSettings(args.attributes).axis(from, to, args.inputs[0].shape[axis], std::ssize(bins));
  for (int64_t bin = 0; bin < std::ssize(bins); ++bin) {
    for (int64_t i = 0; i < region.samples; ++i)
      bins[bin].push_back(region.sample(bin, i).value_or(RoiSample{}));
  }
  return bins;
}

// ONNX's max mode takes the largest weighted neighbour, not the largest interpolated value.
double pool_bin(const double* plane, int64_t width, const Bin& rows, const Bin& columns, bool maximum) {
  if (rows.empty() || columns.empty()) return 0;
  double sum = 0;
  double largest = -std::numeric_limits<double>::infinity();
  for (const RoiSample& row : rows) {
    for (const RoiSample& column : columns) {
      for (int corner = 0; corner < 4; ++corner) {
        const double term = row.weights[corner / 2] * column.weights[corner % 2] *
                            plane[row.sources[corner / 2] * width + column.sources[corner % 2]];
        sum += term;
        largest = std::max(largest, term);
      }
    }
  }
  return maximum ? largest : sum / static_cast<double>(rows.size() * columns.size());
}

void roi_align_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.inputs[0].shape;
  const std::vector<double> x = to_doubles(args.inputs[0]);
  const std::vector<double> regions = to_doubles(args.inputs[1]);
  const std::vector<double> items = to_doubles(args.inputs[2]);
  const bool maximum = RoiAlignSettings(args.attributes).takes_maximum;
  std::vector<double> y;
  for (size_t region = 0; region < items.size(); ++region) {
    poll_stop();
    const double* box = &regions[4 * region];
    const std::vector<Bin> row_bins = sample_bins(args, 2, box[1], box[3]);
    const std::vector<Bin> column_bins = sample_bins(args, 3, box[0], box[2]);
    const double* plane = &x[item_offset(args.inputs[0], items[region])];
    for (int64_t channel = 0; channel < sizes[1]; ++channel, plane += sizes[2] * sizes[3]) {
      for (const Bin& rows : row_bins) {
        for (const Bin& columns : column_bins) y.push_back(pool_bin(plane, sizes[3], rows, columns, maximum));
      }
    }
  }
  store_doubles(args.outputs[0], y);
}

struct Interval {
  int64_t begin, end;
};

std::vector<Interval> whole_pixel_bins(const ReferenceArgs& args, int axis, double from, double to) {
  const auto scale = static_cast<float>(args.attributes.real("spatial_scale"));
  const float start = std::round(scaled_edge(from, scale));
  const float length = std::max(std::round(scaled_edge(to, scale)) - start + 1, 1.0F);
  const int64_t count = args.outputs[0].shape[axis];
  const float width = length / static_cast<float>(count);
  const auto clamp = [&](double edge) {
    return static_cast<int64_t>(
        std::fmin(std::fmax(start + edge, 0), static_cast<double>(args.inputs[0].shape[axis])));
  };
  std::vector<Interval> bins;
  for (int64_t bin = 0; bin < count; ++bin) {
    bins.push_back({clamp(std::floor(static_cast<float>(bin) * width)),
                    clamp(std::ceil(static_cast<float>(bin + 1) * width))});
  }
  return bins;
}

double largest_in(const double* plane, int64_t width, Interval rows, Interval columns) {
  if (rows.end <= rows.begin || columns.end <= columns.begin) return 0;
  double largest = -std::numeric_limits<double>::infinity();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    largest = std::max(
        largest, *std::max_element(plane + row * width + columns.begin, plane + row * width + columns.end));
  }
  return largest;
}

void max_roi_pool_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.inputs[0].shape;
  const std::vector<double> x = to_doubles(args.inputs[0]);
  const std::vector<double> regions = to_doubles(args.inputs[1]);
  std::vector<double> y;
  for (size_t first = 0; first < regions.size(); first += 5) {
    poll_stop();
    const double* box = &regions[first + 1];
    const std::vector<Interval> row_bins = whole_pixel_bins(args, 2, box[1], box[3]);
    const std::vector<Interval> column_bins = whole_pixel_bins(args, 3, box[0], box[2]);
    const double* plane = &x[item_offset(args.inputs[0], regions[first])];
    for (int64_t channel = 0; channel < sizes[1]; ++channel, plane += sizes[2] * sizes[3]) {
      for (const Interval rows : row_bins) {
        for (const Interval columns : column_bins) y.push_back(largest_in(plane, sizes[3], rows, columns));
      }
    }
  }
  store_doubles(args.outputs[0], y);
}

}  // namespace

RoiAlignSettings::RoiAlignSettings(const Attributes& attributes)
    : takes_maximum(choose(attributes, "mode", {"avg", "max"}) == 1),
      is_half_pixel(
          choose(attributes, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
      sampling_ratio(attributes.integer("sampling_ratio")),
      scale(static_cast<float>(attributes.real("spatial_scale"))) {}

RoiAxis RoiAlignSettings::axis(double from, double to, int64_t size, int64_t bins) const {
  const float shift = is_half_pixel ? 0.5F : 0;
  const float start = scaled_edge(from, scale) - shift;
  const float length = scaled_edge(to, scale) - shift - start;
  const double width = (is_half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const double samples = sampling_ratio > 0 ? static_cast<double>(sampling_ratio) : std::ceil(width);
  if (!std::isfinite(width) || samples > kMaxSamples) {
    fail(ErrorCode::kInvalidArgument, "a region needs {} samples across a bin; the limit is {}", samples,
         kMaxSamples);
  }
  return {size, start, width, static_cast<int64_t>(std::max(samples, 0.0))};
}

int64_t roi_item(double item, int64_t batch) {
  if (!(item >= 0 && item < static_cast<double>(batch)))
    fail(ErrorCode::kInvalidArgument, "a region lies in item {} of a batch of {}", item, batch);
  return static_cast<int64_t>(item);
}

std::vector<OpDef> roi_pooling_ops() {
  return {
      {.name = "RoiAlign",
       .min_inputs = 3,
       .max_inputs = 3,
       .defaults = {{"coordinate_transformation_mode", "half_pixel"},
                    {"mode", "avg"},
                    {"output_height", int64_t{1}},
                    {"output_width", int64_t{1}},
                    {"sampling_ratio", int64_t{0}},
                    {"spatial_scale", 1.0}},
       .rule = roi_align_rule,
       .reference = roi_align_reference},
      {.name = "MaxRoiPool",
       .min_inputs = 2,
       .max_inputs = 2,
       .defaults = {{"pooled_shape", Shape{}}, {"spatial_scale", 1.0}},
       .rule = max_roi_pool_rule,
       .reference = max_roi_pool_reference},
  };
}

}  // namespace npurt
