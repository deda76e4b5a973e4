// Where the indices of the element-wise and the N-dimensional gathers and scatters point. Each index, or
// tuple of them, picks one slice of input 0.
#pragma once

#include <algorithm>
#include <utility>

#include "backends/cpu/select/indices.h"

namespace npurt::cpu {

// For GatherElements and ScatterElements.
class ElementPicks {
 public:
  ElementPicks(const PreparedStep& step, const BindContext& context);

  int64_t count() const { return indices_.count(); }
  int64_t slice_elements() const { return 1; }
  // The picks form this many runs of equal length, no two of which pick the same slice.
  int64_t disjoint_runs() const { return disjoint_runs_; }
  // Counted in slices.
  void find_offsets(std::byte* const* buffers, int64_t first, int64_t count, int64_t* offsets) const;

  // Calls visit(i, offset) for pick `first` + i.
  template <typename Visit>
  void for_each(std::byte* const* buffers, int64_t first, int64_t count, Visit visit) const {
    const int64_t step = walk_.inner_stride();
    const int64_t stride = axis_stride_;
    for (int64_t done = 0, left = walk_.inner_size() - first % walk_.inner_size(); done < count;) {
      const int64_t length = std::min(count - done, std::exchange(left, walk_.inner_size()));
      const int64_t start = walk_.offset(first + done);
      indices_.for_each(buffers, first + done, length, 0, [=](int64_t i, int64_t index) {
        visit(done + i, start + i * step + index * stride);
      });
      done += length;
    }
  }

 private:
  Indices indices_;
  Walk walk_;  // Over the indices, with the data's strides on all axes but the node's.
  int64_t axis_stride_;
  int64_t disjoint_runs_;
};

// For GatherND and ScatterND. Its functions mean the same.
class TuplePicks {
 public:
  TuplePicks(const PreparedStep& step, const BindContext& context);

  int64_t count() const { return indices_.count(); }
  int64_t slice_elements() const { return slice_elements_; }
  int64_t disjoint_runs() const { return batches_; }
  void find_offsets(std::byte* const* buffers, int64_t first, int64_t count, int64_t* offsets) const;

 private:
  Shape axis_sizes_;
  Indices indices_;
  int64_t batches_;
  int64_t slice_elements_;
};

}  // namespace npurt::cpu
