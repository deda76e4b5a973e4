#include "runtime/execute/memory_plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <vector>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt {
namespace {

// Placed blocks are filed under each period of this many launches that they live in, so that a block is
// compared with its neighbours in time rather than with all others.
constexpr int kPeriod = 32;
// That still takes time for each pair of blocks that are alive together.
constexpr int64_t kFreePairs = 1 << 20;
constexpr int64_t kPairsPerBlock = 64;

using Blocks = std::vector<MemoryBlock*>;

int64_t end_of(const MemoryBlock& block) {
  return checked_add(block.offset, round_up(block.bytes, kAlignment));
}

int64_t tightest_gap(std::vector<const MemoryBlock*>& taken, int64_t bytes) {
  std::sort(taken.begin(), taken.end(), [](const auto* a, const auto* b) { return a->offset < b->offset; });
  int64_t best = -1;
  int64_t best_gap = std::numeric_limits<int64_t>::max();
  int64_t free_from = 0;
  for (const MemoryBlock* block : taken) {
    if (const int64_t gap = block->offset - free_from; gap >= bytes && gap < best_gap) {
      best = free_from;
      best_gap = gap;
    }
    free_from = std::max(free_from, end_of(*block));
  }
  return best >= 0 ? best : free_from;
}

int64_t place_largest_first(Blocks order, int last) {
  std::stable_sort(order.begin(), order.end(),
                   [](const auto* a, const auto* b) { return a->bytes > b->bytes; });

  std::vector<std::vector<const MemoryBlock*>> periods(last / kPeriod + 1);
  std::vector<const MemoryBlock*> taken;
  int64_t size = 0;
  for (MemoryBlock* block : order) {
    taken.clear();
    for (int period = block->first / kPeriod; period <= block->last / kPeriod; ++period) {
      for (const MemoryBlock* other : periods[period]) {
        const int meeting = std::max(other->first, block->first);
        if (meeting / kPeriod == period && meeting <= std::min(other->last, block->last))
          taken.push_back(other);
      }
      periods[period].push_back(block);
    }
    block->offset = tightest_gap(taken, block->bytes);
    size = std::max(size, end_of(*block));
  }
  return size;
}

// The free ranges of an arena that has no end.
class Gaps {
 public:
  Gaps() { add(0, std::numeric_limits<int64_t>::max()); }

  // From the tightest.
  int64_t take(int64_t bytes) {
    const auto found = by_length_.lower_bound({bytes, 0});
    if (found == by_length_.end())
      fail(ErrorCode::kInvalidArgument, "the size of the working memory overflows");
    const int64_t start = found->second;
    add(start + bytes, remove(start));
    return start;
  }

  void give_back(int64_t start, int64_t end) {
    if (ends_.contains(end)) end = remove(end);
    const auto after = ends_.lower_bound(start);
    if (after != ends_.begin() && std::prev(after)->second == start) remove(start = std::prev(after)->first);
    add(start, end);
  }

 private:
  void add(int64_t start, int64_t end) {
    if (start == end) return;
    ends_[start] = end;
    by_length_.emplace(end - start, start);
  }

  // Returns its end.
  int64_t remove(int64_t start) {
    const int64_t end = ends_.extract(start).mapped();
    by_length_.erase({end - start, start});
    return end;
  }

  std::map<int64_t, int64_t> ends_;
  std::set<std::pair<int64_t, int64_t>> by_length_;
};

int64_t place_earliest_first(Blocks by_first) {
  Blocks by_last = by_first;
  std::ranges::stable_sort(by_first, {}, &MemoryBlock::first);
  std::ranges::stable_sort(by_last, {}, &MemoryBlock::last);
  Gaps gaps;
  auto ending = by_last.begin();
  int64_t size = 0;
  for (MemoryBlock* block : by_first) {
    for (; (*ending)->last < block->first; ++ending) gaps.give_back((*ending)->offset, end_of(**ending));
    block->offset = gaps.take(round_up(block->bytes, kAlignment));
    size = std::max(size, end_of(*block));
  }
  return size;
}

int64_t pairs_alive_together(const Blocks& blocks, int last) {
  std::vector<int64_t> starting(last + 1);
  std::vector<int64_t> ending(last + 1);
  for (const MemoryBlock* block : blocks) {
    ++starting[block->first];
    ++ending[block->last];
  }
  int64_t pairs = 0;
  for (int64_t launch = 0, alive = 0; launch <= last; ++launch) {
    pairs += starting[launch] * (2 * alive + starting[launch] - 1) / 2;
    alive += starting[launch] - ending[launch];
  }
  return pairs;
}

}  // namespace

int64_t place_blocks(std::span<MemoryBlock> blocks) {
  Blocks used;
  int last = 0;
  for (MemoryBlock& block : blocks) {
    if (block.bytes > 0) used.push_back(&block);
    last = std::max(last, block.last);
  }
  const bool is_crowded = pairs_alive_together(used, last) > kFreePairs + kPairsPerBlock * std::ssize(used);
  return is_crowded ? place_earliest_first(std::move(used)) : place_largest_first(std::move(used), last);
}

}  // namespace npurt
