#include "backends/simt/walk.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/checked.h"

namespace npurt::simt {
namespace {

// Indices are 32 bits wide, and threads beyond the end must not wrap around.
constexpr int64_t kMaxIndex = (int64_t{1} << 31) - 2 * kMaxThreads;
// About as many threads as keep a large device's memory busy.
constexpr int64_t kBusyThreads = 1 << 16;
// Where the lanes lie along the rows, a warp of such groups reads four neighbouring registers of each column.
constexpr int64_t kGroupAcrossLanes = kWarp / 4;

// An axis that a place does not move along goes last.
int64_t distance(int64_t stride) {
  return stride == 0 ? std::numeric_limits<int64_t>::max() : std::abs(stride);
}

}  // namespace

Divisor make_divisor(Long value) {
  const auto shift = static_cast<Word>(std::bit_width(static_cast<uint64_t>(value - 1)));
  return {static_cast<Word>(value), static_cast<Word>((((int64_t{1} << shift) - value) << 32) / value + 1),
          shift};
}

Walk::Walk(const Shape& sizes, const std::vector<int>& rows, const std::vector<int>& columns,
           const std::vector<Place>& places, const Parts& parts)
    : rows_(arrange(sizes, rows, places)), columns_(arrange(sizes, columns, places)) {
  choose_lanes(places);
  if (parts.axis >= 0) rows_.push_back({parts.count, parts.axis});
  for (const auto& [axes, count] :
       {std::pair{&rows_, &geometry_.rows}, std::pair{&columns_, &geometry_.columns}}) {
    int64_t steps = 1;
    for (const Axis& axis : *axes) {
      if (checked_mul(steps, axis.steps()) > kMaxIndex)
        fail(ErrorCode::kUnsupported, "a kernel over {} is too large for the device; use a smaller batch",
             shape_text(sizes));
      if (axis.has_lanes) {
        geometry_.within_lane_axis = make_divisor(steps);
        geometry_.lane_axis = make_divisor(axis.steps());
        geometry_.lane_axis_elements = axis.size;
      }
      steps *= axis.steps();
    }
    *count = static_cast<Word>(steps);
  }
  choose_group();
  if (parts.axis >= 0) {
    geometry_.group = static_cast<Word>(parts.group);
    geometry_.parts = static_cast<Word>(parts.count);
    geometry_.rows_of_part = make_divisor(geometry_.rows / parts.count);
  }
  geometry_.rows_per_block = std::max<Word>(kMaxThreads / 2 / geometry_.group, 1);
}

Walk::Axes Walk::arrange(const Shape& sizes, std::vector<int> numbers, const std::vector<Place>& places) {
  std::reverse(numbers.begin(), numbers.end());
  std::ranges::stable_sort(numbers, {}, [&](int number) { return distance(places[0].strides[number]); });
  Axes axes;
  for (const int number : numbers) {
    if (sizes[number] == 1) continue;
    const auto continues = [&](const Place& place) {
      return place.strides[number] == axes.back().stride(place) * axes.back().size;
    };
    if (!axes.empty() && std::ranges::all_of(places, continues)) {
      axes.back().size *= sizes[number];
    } else {
      axes.push_back({sizes[number], number});
    }
  }
  return axes;
}

// The lanes follow the first place's memory. Where another place lies across them, as in a transposition,
// neighbouring threads follow that one's.
void Walk::choose_lanes(const std::vector<Place>& places) {
  if (rows_.empty()) rows_.emplace_back();
  const bool along_columns =
      !columns_.empty() && distance(columns_[0].stride(places[0])) <= distance(rows_[0].stride(places[0]));
  geometry_.lanes_are_columns = along_columns ? 1 : 0;
  Axes& axes = along_columns ? columns_ : rows_;
  axes[0].has_lanes = true;
  for (const Place& place : places) {
    if (std::abs(axes[0].stride(place)) <= 1) continue;
    const auto dense = std::ranges::find_if(axes, [&](const Axis& axis) { return axis.stride(place) == 1; });
    if (dense == axes.end()) continue;
    std::rotate(axes.begin(), dense, dense + 1);
    return;
  }
}

void Walk::choose_group() {
  const int64_t columns = geometry_.columns;
  int64_t group = 1;
  if (geometry_.lanes_are_columns != 0 && columns > kWarp) {
    group = std::min<int64_t>(round_up(columns, kWarp), kMaxThreads);
  } else {
    while (group < std::min<int64_t>(columns, kMaxThreads) &&
           (geometry_.lanes_are_columns != 0 || geometry_.rows * group < kBusyThreads))
      group *= 2;
  }
  geometry_.group = static_cast<Word>(group);
}

bool Walk::has_long_rows() const { return geometry_.columns > 8 * geometry_.group; }

bool Walk::wastes_device() const {
  return int64_t{geometry_.rows} * geometry_.group <= kBusyThreads / 2 ||
         (geometry_.lanes_are_columns == 0 && geometry_.group > kGroupAcrossLanes);
}

Parts Walk::choose_parts() const {
  constexpr int64_t kLeastColumns = 4;  // Of a thread.
  constexpr int64_t kMostParts = 1024;
  const int64_t threads =
      std::min(4 * kBusyThreads / geometry_.rows, geometry_.columns / kLeastColumns);  // Of a row.
  int64_t group = geometry_.lanes_are_columns != 0 ? geometry_.group : kGroupAcrossLanes;
  while (threads / group > kMostParts && 2 * group <= kMaxThreads) group *= 2;
  return {.count = std::max<int64_t>(threads / group, 1), .group = group};
}

bool Walk::has_columns(const Place& place) const {
  return std::ranges::any_of(columns_, [&](const Axis& axis) { return axis.stride(place) != 0; });
}

// Digits that this place walks alike are one term, so a dense tensor takes no division.
int Walk::append_terms(const Axes& axes, const Place& place, std::vector<Term>& terms) {
  const size_t first = terms.size();
  for (const Axis& axis : axes) {
    if (axis.steps() == 1) continue;
    const int64_t stride = axis.stride(place) * (axis.has_lanes ? kLanes : 1);
    if (terms.size() > first && stride == terms.back().stride * terms.back().size.value) {
      terms.back().size = make_divisor(terms.back().size.value * axis.steps());
    } else {
      terms.push_back({make_divisor(axis.steps()), stride});
    }
  }
  if (terms.size() == first + 1 && terms.back().stride == 0) terms.pop_back();
  return static_cast<int>(terms.size() - first);
}

int64_t Walk::describe(const Place& place, Instruction& access, std::vector<Term>& terms) const {
  access.number = static_cast<Word>(terms.size());
  access.has_columns = has_columns(place);
  access.row_terms = static_cast<unsigned char>(append_terms(rows_, place, terms));
  access.column_terms = static_cast<unsigned char>(append_terms(columns_, place, terms));
  const int64_t lane_stride =
      std::ranges::find_if(geometry_.lanes_are_columns != 0 ? columns_ : rows_, &Axis::has_lanes)
          ->stride(place);
  const bool is_aligned =
      place.offset % kLanes == 0 && std::all_of(terms.begin() + access.number, terms.end(),
                                                [](const Term& term) { return term.stride % kLanes == 0; });
  access.spread = lane_stride == 0
                      ? Spread::kSame
                      : (lane_stride == 1 && is_aligned ? Spread::kAlignedRun : Spread::kStrided);
  return lane_stride;
}

}  // namespace npurt::simt
