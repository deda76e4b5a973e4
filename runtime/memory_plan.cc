#include "runtime/memory_plan.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt {
namespace {

// Placed blocks are filed under each period of this many launches that they live in, so that a block is
// compared with its neighbours in time rather than with all others.
constexpr int kPeriod = 32;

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

}  // namespace

int64_t place_blocks(std::span<MemoryBlock> blocks) {
  std::vector<MemoryBlock*> order;
  int last = 0;
  for (MemoryBlock& block : blocks) {
    if (block.bytes > 0) order.push_back(&block);
    last = std::max(last, block.last);
  }
  std::stable_sort(order.begin(), order.end(),
                   [](const auto* a, const auto* b) { return a->bytes > b->bytes; });

  std::vector<std::vector<const MemoryBlock*>> periods(last / kPeriod + 1);
  std::vector<const MemoryBlock*> taken;
  int64_t size = 0;
  for (MemoryBlock* block : order) {
    taken.clear();
    for (int period = block->first / kPeriod; period <= block->last / kPeriod; ++period) {
      for (const MemoryBlock* other : periods[period]) {
        if (other->first <= block->last && block->first <= other->last) taken.push_back(other);
      }
      periods[period].push_back(block);
    }
    std::erase(taken, block);
    block->offset = tightest_gap(taken, block->bytes);
    size = std::max(size, end_of(*block));
  }
  return size;
}

}  // namespace npurt
