// Resize and Pad. Their tables come from the references' own maps, when the sizes are bound.
#include "backends/cuda/sampling/resample.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/sampling/images.h"
#include "graph/ops/nn/resize_map.h"
#include "graph/ops/tensor/pad_map.h"

namespace npurt::cuda {
namespace {

using Symbols = std::span<const int64_t>;
// Empty for an axis that stays as it is.
using AxisMaps = std::vector<std::optional<ResizeMap>>;

void split_into_words(Operand& operand) {
  for (int64_t& stride : operand.place.strides) stride *= 2;
  operand.place.offset *= 2;
  operand.place.dtype = DType::kI32;
  operand.sizes.push_back(2);
  operand.place.strides.push_back(1);
}

// The axes in the order of y's strides, the fastest first. One that stays is merged into the one before it
// where strides allow, and then has the size 1.
std::vector<size_t> merge_axes(Operand& x, Operand& y, const AxisMaps& maps) {
  std::vector<size_t> all(maps.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::stable_sort(all, {}, [&](size_t axis) { return std::abs(y.place.strides[axis]); });
  std::vector<size_t> order;
  for (const size_t axis : all) {
    if (!maps[axis] && y.sizes[axis] == 1) continue;
    const auto continues = [&](const Operand& operand) {
      return operand.place.strides[axis] == operand.place.strides[order.back()] * y.sizes[order.back()];
    };
    if (maps[axis] || order.empty() || maps[order.back()] || !continues(x) || !continues(y)) {
      order.push_back(axis);
      continue;
    }
    y.sizes[order.back()] *= y.sizes[axis];
    y.sizes[axis] = 1;
    x.place.strides[axis] = y.place.strides[axis] = 0;
  }
  return order;
}

const Tap* upload_taps(StepLaunches& step, const ResizeMap& map) {
  std::vector<Tap> taps(checked_int(step, std::ssize(map.sources), "taps along an axis"));
  for (size_t i = 0; i < taps.size(); ++i) {
    taps[i] = {checked_int(step, map.sources[i], "elements along an axis"),
               map.taps > 1 ? static_cast<float>(map.weights[i]) : 1};
  }
  return static_cast<const Tap*>(upload_table(step, std::as_bytes(std::span(taps))));
}

void add_resampling(StepLaunches& step, Operand x, Operand y, AxisMaps maps,
                    const std::optional<Place>& fill) {
  ResampleProblem problem{.is_wide = dtype_bits(x.place.dtype) == 64};
  if (fill) problem.fill_type = simt::type_of(fill->dtype);
  // The last axis stands in for channels where no other stays as it is.
  for (Operand* operand : {&x, &y}) {
    if (problem.is_wide) split_into_words(*operand);
    operand->sizes.push_back(1);
    operand->place.strides.push_back(0);
  }
  maps.resize(y.sizes.size());
  std::vector<size_t> order = merge_axes(x, y, maps);
  auto channels = std::ranges::find_if(order, [&](size_t axis) { return !maps[axis]; });
  if (channels == order.end()) channels = order.insert(channels, maps.size() - 1);
  problem.channels = channels_along(*channels, x, y);
  problem.channel_axis = static_cast<int>(channels - order.begin());

  std::vector<ResampleProblem::Axis> axes(maps.size());
  axes[*channels].size = problem.channels.groups;
  for (size_t axis = 0; axis < maps.size(); ++axis) {
    if (axis == *channels) continue;
    axes[axis] = {y.sizes[axis], x.place.strides[axis], y.place.strides[axis]};
    if (!maps[axis]) continue;
    axes[axis].taps = upload_taps(step, *maps[axis]);
    if (maps[axis]->taps == 1) continue;
    axes[axis].blend = problem.blend_count;
    const void* exact =
        is_float(x.place.dtype) ? nullptr : upload_table(step, std::as_bytes(std::span(maps[axis]->weights)));
    problem.blends[problem.blend_count++] = {static_cast<int>(maps[axis]->taps), x.place.strides[axis],
                                             axes[axis].taps, static_cast<const double*>(exact)};
  }
  for (const size_t axis : order) problem.axes[problem.axis_count++] = axes[axis];
  add_launch(
      step, resample, problem,
      {{&ResampleProblem::x, x.place}, {&ResampleProblem::y, y.place}, {&ResampleProblem::fill, fill}});
}

void bind_resize(StepLaunches& step, Symbols symbols) {
  const ResizeSettings settings = read_resize_settings(step.node().attributes);
  const auto& scales = step.node().parameters.as<ResizeScales>();
  add_on_images(step, [&](const Operand& x, const Operand& y) {
    AxisMaps maps(x.sizes.size());
    for (size_t index = 0; index < maps.size(); ++index) {
      const ResizeAxis axis{x.sizes[index], y.sizes[index], scales.numerators[index].evaluate(symbols),
                            scales.denominators[index].evaluate(symbols)};
      if (!axis.is_identity()) maps[index] = map_resize_axis(settings, axis);
    }
    add_resampling(step, x, y, std::move(maps), std::nullopt);
  });
}

void bind_pad(StepLaunches& step, Symbols symbols) {
  const auto& padding = step.node().parameters.as<Padding>();
  add_on_images(step, [&](const Operand& x, const Operand& y) {
    AxisMaps maps(x.sizes.size());
    for (size_t axis = 0; axis < maps.size(); ++axis) {
      const int64_t before = padding.before[axis].evaluate(symbols);
      const int64_t after = padding.after[axis].evaluate(symbols);
      if (before != 0 || after != 0)
        maps[axis] =
            ResizeMap{1, pad_sources(x.sizes[axis], before, after, step.node().attributes.text("mode"))};
    }
    add_resampling(step, x, y, std::move(maps), optional_input(step, 2));
  });
}

Refusal unless_movable(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kMaxResampledAxes ? "over more than eight axes"
                                                               : unless_addressable(graph, node);
}

Refusal unless_resizable(const Graph& graph, const Node& node) {
  const ResizeSettings settings = read_resize_settings(node.attributes);
  // A kernel is not given the region.
  if (settings.transform == ResizeTransform::kTfCropAndResize) return "with tf_crop_and_resize";
  if (settings.mode == ResizeMode::kNearest) return unless_movable(graph, node);
  const DType dtype = graph.dtype(node.inputs[0]);
  if (dtype != DType::kF32 && dtype != DType::kU8 && dtype != DType::kI8)
    return fmt::format("that interpolates {}", dtype_name(dtype));
  const auto& scales = node.parameters.as<ResizeScales>();
  int blended = 0;
  for (size_t axis = 0; axis < scales.numerators.size(); ++axis) {
    const bool stays = scales.numerators[axis] == scales.denominators[axis] &&
                       graph.dims(node.inputs[0])[axis] == graph.dims(node.outputs[0])[axis];
    blended += stays ? 0 : 1;
  }
  return blended > kMaxBlendedAxes ? "that interpolates along more than three axes"
                                   : unless_movable(graph, node);
}

constexpr OpKernel kKernels[]{
    {.op = "Resize",
     .refusal = unless_resizable,
     .traits = on_either_order("resize", 0),
     .bind_on_symbols = bind_resize},
    {.op = "Pad",
     .refusal = unless_movable,
     .traits = on_either_order("pad", 0),
     .bind_on_symbols = bind_pad},
};

}  // namespace

OpKernels resample_kernels() { return kKernels; }

}  // namespace npurt::cuda
