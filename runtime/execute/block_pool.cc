#include "runtime/execute/block_pool.h"

#include <bit>

#include "base/checked.h"

namespace npurt {

BlockPool::Hold BlockPool::take(int64_t bytes, const Device* device, int64_t spare) {
  Block* block = find_block(checked_add(bytes, spare), device);
  block->used = bytes;
  return Hold(block);
}

BlockPool::Block* BlockPool::find_block(int64_t bytes, const Device* device) {
  // A class is a power of two, or that and one to three quarters of it.
  bytes = std::max(bytes, kAlignment);
  const int shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes))) - 3;
  const int64_t quarters = ceil_div(bytes, int64_t{1} << shift);
  const int wanted = shift * kClassesPerDoubling + static_cast<int>(quarters) - 4;

  std::array<Block*, kClasses>& lists = free_lists_[device != nullptr];
  const auto pop = [&](int size_class) {
    return std::exchange(lists[size_class], lists[size_class]->next_free);
  };
  for (int larger = wanted; larger <= wanted + kClassesPerDoubling; ++larger) {
    if (lists[larger] != nullptr) return pop(larger);
  }
  // A tensor that grows, as in a Loop, would otherwise leave a block behind in each class.
  int smaller = wanted - 1;
  while (smaller >= 0 && lists[smaller] == nullptr) --smaller;
  Block* block = smaller >= 0 ? pop(smaller) : &blocks_.emplace_back();
  block->buffer.reserve(checked_mul(quarters, int64_t{1} << shift), device);
  block->free_list = &lists[wanted];
  return block;
}

void BlockPool::clear() {
  blocks_.clear();
  free_lists_ = {};
}

}  // namespace npurt
