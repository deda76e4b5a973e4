// The indices of a gather or a scatter, which are run-time data: int32 or int64. Negative ones may count from
// the end.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// They are read in chunks of this many, whose offsets stay in the first-level cache.
inline constexpr int64_t kIndexChunk = 1024;

// Whether input 0 has elements of whole bytes, and input 1 has such indices.
bool indexes_whole_bytes(const Graph& graph, const Node& node);

// Tuples, with one index for each of `axis_sizes`.
class Indices {
 public:
  Indices(const PreparedStep& step, size_t input, const BindContext& context, Shape axis_sizes);

  int64_t count() const { return count_; }

  // Calls visit(i, index) with index number `part` of tuple `first` + i, wrapped. If one is out of range, the
  // error names the index that the reference would, whichever tuples were asked for.
  template <typename Visit>
  void for_each(std::byte* const* buffers, int64_t first, int64_t count, size_t part, Visit visit) const {
    const int64_t depth = std::ssize(axis_sizes_);
    const int64_t size = axis_sizes_[part];
    const int64_t wrap = wraps_ ? size : 0;
    const auto visit_all = [&](const auto* given) {
      given += first * depth + part;
      for (int64_t i = 0; i < count; ++i) {
        int64_t index = given[i * depth];
        if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) [[unlikely]] {
          if (index >= 0 || index < -wrap) refuse(buffers);
          index += wrap;
        }
        visit(i, index);
      }
    };
    is_wide_ ? visit_all(input_.data<int64_t>(buffers)) : visit_all(input_.data<int32_t>(buffers));
  }

 private:
  [[noreturn]] void refuse(std::byte* const* buffers) const;

  const Node& node_;
  BoundInput input_;
  bool is_wide_;
  bool wraps_;
  Shape axis_sizes_;
  int64_t count_;
};

}  // namespace npurt::cpu
