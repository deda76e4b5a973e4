#include "backends/cpu/select/picks.h"

#include <algorithm>
#include <utility>

namespace npurt::cpu {
namespace {

// The sizes of the data's axes that a tuple indexes.
Shape tuple_axis_sizes(const PreparedStep& step, const BindContext& context) {
  const Shape data = step.input(0, context).sizes;
  const auto first = data.begin() + step.node().axis();
  return {first, first + step.input(1, context).sizes.back()};
}

}  // namespace

ElementPicks::ElementPicks(const PreparedStep& step, const BindContext& context)
    : indices_(step, 1, context, {step.input(0, context).sizes[step.node().axis()]}) {
  const Shape sizes = step.input(1, context).sizes;
  Shape strides = dense_strides(step.input(0, context).sizes);
  axis_stride_ = std::exchange(strides[step.node().axis()], 0);
  for (size_t axis = 0; axis < sizes.size(); ++axis) walk_.push(sizes[axis], strides[axis]);
  disjoint_runs_ = element_count(std::span(sizes).first(step.node().axis()));
}

void ElementPicks::find_offsets(std::byte* const* buffers, int64_t first, int64_t count,
                                int64_t* offsets) const {
  for_each(buffers, first, count, [=](int64_t i, int64_t offset) { offsets[i] = offset; });
}

TuplePicks::TuplePicks(const PreparedStep& step, const BindContext& context)
    : axis_sizes_(tuple_axis_sizes(step, context)), indices_(step, 1, context, axis_sizes_) {
  const Shape data = step.input(0, context).sizes;
  batches_ = element_count(std::span(data).first(step.node().axis()));
  slice_elements_ = element_count(std::span(data).subspan(step.node().axis() + axis_sizes_.size()));
}

void TuplePicks::find_offsets(std::byte* const* buffers, int64_t first, int64_t count,
                              int64_t* offsets) const {
  const int64_t per_batch = indices_.count() / batches_;
  for (int64_t done = 0, batch = first / per_batch; done < count; ++batch) {
    const int64_t end = std::min(count, (batch + 1) * per_batch - first);
    std::fill(offsets + done, offsets + end, batch);
    done = end;
  }
  for (size_t part = 0; part < axis_sizes_.size(); ++part) {
    const int64_t size = axis_sizes_[part];
    indices_.for_each(buffers, first, count, part,
                      [=](int64_t i, int64_t index) { offsets[i] = offsets[i] * size + index; });
  }
}

}  // namespace npurt::cpu
