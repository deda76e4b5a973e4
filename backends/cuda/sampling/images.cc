#include "backends/cuda/sampling/images.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "fusion/placement/channel_order.h"

namespace npurt::cuda {
namespace {

std::optional<Operand> only_store(const simt::BoundProgram& epilogue, const Shape& sizes) {
  if (epilogue.code.size() != 2 || element_count(epilogue.axes) != element_count(sizes)) return std::nullopt;
  Place place = epilogue.places[epilogue.code[1].address];
  std::optional<Shape> strides = simt::merge_strides(epilogue.axes, place.strides, sizes);
  if (!strides) return std::nullopt;
  place.strides = std::move(*strides);
  return Operand{sizes, std::move(place)};
}

ChannelAccess access_along(size_t axis, const Place& place) {
  bool is_aligned = place.strides[axis] == 1 && place.offset % simt::kLanes == 0;
  for (size_t other = 0; other < place.strides.size(); ++other)
    is_aligned &= other == axis || place.strides[other] % simt::kLanes == 0;
  return {simt::type_of(place.dtype), is_aligned ? simt::Spread::kAlignedRun : simt::Spread::kStrided,
          place.strides[axis]};
}

}  // namespace

void add_on_images(StepLaunches& step, FunctionRef<void(const Operand& x, const Operand& y)> add) {
  const auto in_own_order = [&](Operand image) {
    if (!has_channels_last(step.node())) return image;
    for (Shape* numbers : {&image.sizes, &image.place.strides})
      std::rotate(numbers->begin() + 1, numbers->end() - 1, numbers->end());
    return image;
  };
  const Operand x = in_own_order(step.input(0));
  if (const std::optional<Operand> y = only_store(step.program(), step.result_sizes()))
    return add(x, in_own_order(*y));
  step.add_with_epilogue({x.place.dtype}, [&](const simt::SplitEpilogue& split) {
    add(x, in_own_order(split.target));
    return true;
  });
}

Channels channels_along(size_t axis, const Operand& x, const Operand& y) {
  return {y.sizes[axis], (y.sizes[axis] + simt::kLanes - 1) / simt::kLanes, access_along(axis, x.place),
          access_along(axis, y.place)};
}

SampledImages describe_images(const Operand& x, const Operand& y) {
  const auto along = [&](size_t axis) {
    return SampledImages::Axis{x.sizes[axis], y.sizes[axis], x.place.strides[axis], y.place.strides[axis]};
  };
  SampledImages images{.batch = along(0), .channels = channels_along(1, x, y)};
  for (size_t axis = 2; axis < x.sizes.size(); ++axis)
    images.axes[kGridAxes + axis - x.sizes.size()] = along(axis);
  return images;
}

Place dense_input(StepLaunches& step, size_t input, DType dtype) {
  const Operand operand = step.input(input);
  return operand.is_dense() && operand.place.dtype == dtype ? operand.place
                                                            : step.add_dense_copy(operand, dtype).place;
}

}  // namespace npurt::cuda
