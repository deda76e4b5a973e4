// Tells whether a block of memory shares a byte with any of many others, without comparing it with each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace npurt {

class MemoryRanges {
 public:
  // Replaces the blocks by `bytes_of` each item. Allocates nothing for as many items as it has had before.
  template <typename Items, typename Bytes>
  void assign(const Items& items, Bytes bytes_of) {
    ranges_.clear();
    ranges_.reserve(items.size());
    for (const auto& item : items) {
      if (const std::span<const std::byte> block = bytes_of(item); !block.empty())
        ranges_.push_back(range_of(block));
    }
    std::ranges::sort(ranges_, {}, &Range::start);
    for (size_t i = 1; i < ranges_.size(); ++i) ranges_[i].end = std::max(ranges_[i].end, ranges_[i - 1].end);
  }

  bool overlaps(std::span<const std::byte> block) const {
    const Range range = range_of(block);
    const auto after = std::ranges::lower_bound(ranges_, range.end, {}, &Range::start);
    return !block.empty() && after != ranges_.begin() && std::prev(after)->end > range.start;
  }

 private:
  struct Range {
    uintptr_t start;
    uintptr_t end;
  };

  static Range range_of(std::span<const std::byte> block) {
    const auto start = reinterpret_cast<uintptr_t>(block.data());
    return {start, start + block.size()};
  }

  std::vector<Range> ranges_;  // By start. Each ends no earlier than the one before it.
};

}  // namespace npurt
