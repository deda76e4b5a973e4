#include "backends/cpu/walk.h"

#include <algorithm>

namespace npurt::cpu {

void Walk::push(int64_t size, int64_t stride) {
  if (size == 1) return;
  if (inner_.size == 1 || inner_.stride == size * stride) {
    inner_ = {inner_.size * size, stride};
  } else {
    outer_.push_back(inner_);
    inner_ = {size, stride};
  }
}

int64_t Walk::nested_offset(int64_t position) const {
  int64_t offset = position % inner_.size * inner_.stride;
  position /= inner_.size;
  for (auto loop = outer_.rbegin(); position > 0 && loop != outer_.rend(); ++loop) {
    offset += position % loop->size * loop->stride;
    position /= loop->size;
  }
  return offset;
}

void Walk::fill_offsets(int64_t first, int64_t count, int64_t* offsets) const {
  for (int64_t done = 0; done < count;) {
    const int64_t run = std::min(count - done, inner_.size - (first + done) % inner_.size);
    const int64_t stride = inner_.stride;  // A copy, which the stores cannot alias.
    int64_t place = offset(first + done);
    for (int64_t i = 0; i < run; ++i, place += stride) offsets[done + i] = place;
    done += run;
  }
}

Shape Walk::offsets(int64_t count) const {
  Shape table(count);
  fill_offsets(0, count, table.data());
  return table;
}

BoundInput::BoundInput(const Access& access, std::span<const int64_t> symbols)
    : buffer(access.buffer),
      offset(access.offset.evaluate(symbols)),
      sizes(access.axes.size(), 1),
      strides(access.axes.size()) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    // Several factors occur only in a dense input, where the innermost stride walks them all.
    for (const Factor& factor : access.axes[axis]) sizes[axis] *= factor.size.evaluate(symbols);
    if (sizes[axis] != 1) strides[axis] = access.axes[axis].back().stride.evaluate(symbols);
  }
}

void BoundInput::raise_rank(size_t rank) {
  sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  strides.insert(strides.begin(), rank - strides.size(), 0);
}

}  // namespace npurt::cpu
