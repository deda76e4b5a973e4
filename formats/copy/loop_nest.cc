#include "formats/copy/loop_nest.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

namespace npurt {
namespace {

using Digits = std::span<const Placement::Digit>;

// One side's digits that are not settled yet, and an index within the block that they describe.
struct AxisSide {
  Digits digits;
  int64_t begin;

  int64_t weight() const { return digits[0].weight; }
  int64_t stride_over(int64_t period) const { return period / weight() * digits[0].stride; }
  int64_t left_in_block() const { return weight() - begin % weight(); }

  // Settles the leading digit, and gives the offset that it stands for.
  int64_t enter_block() {
    const int64_t offset = begin / weight() * digits[0].stride;
    begin %= weight();
    if (digits.size() > 1) digits = digits.subspan(1);
    return offset;
  }
};

// Appends nests, inside the loops of `nest`, that cover `length` indices of one axis.
void cover(AxisSide source, AxisSide target, int64_t length, LoopNest nest, std::vector<LoopNest>& nests) {
  if (length == 1 && source.weight() == 1 && target.weight() == 1) {
    nest.source_offset += source.enter_block();
    nest.target_offset += target.enter_block();
    nests.push_back(std::move(nest));
    return;
  }
  const auto skip = [&](int64_t count) {
    source.begin += count;
    target.begin += count;
    length -= count;
  };
  // Both sides repeat with this period, so whole periods make a loop.
  const int64_t factor = source.weight() / std::gcd(source.weight(), target.weight());
  if (const int64_t turns = length / factor / target.weight(); turns > 1) {
    const int64_t period = factor * target.weight();
    LoopNest repeated = nest;
    repeated.loops.push_back({turns, source.stride_over(period), target.stride_over(period)});
    cover(source, target, period, std::move(repeated), nests);
    skip(turns * period);
  }
  // What is left is cut where the side with the larger blocks starts a new one.
  while (length > 0) {
    AxisSide inner_source = source;
    AxisSide inner_target = target;
    LoopNest inner = nest;
    const bool by_source = source.weight() > target.weight();
    const int64_t piece = std::min(length, (by_source ? source : target).left_in_block());
    (by_source ? inner.source_offset : inner.target_offset) +=
        (by_source ? inner_source : inner_target).enter_block();
    cover(inner_source, inner_target, piece, std::move(inner), nests);
    skip(piece);
  }
}

void simplify(std::vector<Loop>& loops) {
  std::ranges::sort(loops, std::greater(), [](const Loop& loop) { return std::abs(loop.target_stride); });
  size_t kept = 0;
  for (const Loop loop : loops) {
    if (kept > 0 && loops[kept - 1].source_stride == loop.count * loop.source_stride &&
        loops[kept - 1].target_stride == loop.count * loop.target_stride) {
      loops[kept - 1] = {loops[kept - 1].count * loop.count, loop.source_stride, loop.target_stride};
    } else {
      loops[kept++] = loop;
    }
  }
  loops.resize(kept);
}

// For the indices from `begins` up to `ends`, a range that is not empty.
std::vector<LoopNest> box_nests(const Shape& begins, const Shape& ends, const Placement& source,
                                const Placement& target) {
  std::vector<LoopNest> nests{{source.offset, target.offset}};
  for (size_t axis = 0; axis < ends.size(); ++axis) {
    if (ends[axis] == 1) continue;
    for (LoopNest& nest : std::exchange(nests, {})) {
      cover({source.axes[axis].digits, begins[axis]}, {target.axes[axis].digits, begins[axis]},
            ends[axis] - begins[axis], std::move(nest), nests);
    }
  }
  for (LoopNest& nest : nests) simplify(nest.loops);
  return nests;
}

}  // namespace

Placement placement_of(const StorageDesc& desc) {
  const Shape lengths = part_lengths(desc.layout, desc.base_sizes);
  const Shape strides = dense_strides(lengths);
  Placement placement;
  placement.axes.resize(desc.base_sizes.size());
  for (auto i = std::ssize(lengths) - 1; i >= 0; --i) {
    if (lengths[i] == 1) continue;
    const int number = desc.layout[i].axis;
    Placement::Axis& axis = number == kAbsentAxis ? placement.axes.emplace_back() : placement.axes[number];
    axis.digits.insert(axis.digits.begin(), {axis.capacity, strides[i]});
    axis.capacity *= lengths[i];
  }
  return placement;
}

Placement placement_of(const StridedView& view) {
  Placement placement{.offset = view.offset};
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    placement.axes.push_back({{{1, view.strides[axis]}}, view.sizes[axis]});
  }
  return placement;
}

std::vector<LoopNest> element_nests(const Shape& sizes, const Placement& source, const Placement& target) {
  if (element_count(sizes) == 0) return {};
  return box_nests(Shape(sizes.size(), 0), sizes, source, target);
}

std::vector<LoopNest> padding_nests(Shape sizes, const Placement& target) {
  sizes.resize(target.axes.size(), 1);
  Shape ends;
  for (const Placement::Axis& axis : target.axes) ends.push_back(axis.capacity);
  std::vector<LoopNest> nests;
  // Each box is the padding of one axis, less what the boxes of earlier axes have covered.
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == ends[axis] || element_count(ends) == 0) continue;
    Shape begins(sizes.size(), 0);
    begins[axis] = sizes[axis];
    for (LoopNest& nest : box_nests(begins, ends, target, target)) nests.push_back(std::move(nest));
    ends[axis] = sizes[axis];
  }
  return nests;
}

}  // namespace npurt
