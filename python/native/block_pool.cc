#include "python/native/block_pool.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/error.h"
#include "python/native/gil.h"

namespace npurt::python {
namespace {

constexpr int64_t kRememberedRuns = 64;

// Four sizes for each power of two, so that outputs of changing sizes find blocks.
int64_t block_size(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4);
  return round_up(std::max<int64_t>(bytes, 1), std::max(step, Device::kBlockAlignment));
}

bool is_free(const std::shared_ptr<LentBlock>& block) { return block.use_count() == 1; }

}  // namespace

bool await_users(const LentBlock& block, const Device& device, void* queue) {
  if (block.users == LentBlock::Users::kDefaultQueue) device.order_queues(nullptr, queue);
  if (block.users != LentBlock::Users::kAnyQueue) return true;
  const WithoutGil released;
  return device.await_all_queues();
}

std::shared_ptr<LentBlock> BlockPool::take(int64_t bytes, void* writer) {
  bytes = block_size(bytes);
  std::shared_ptr<LentBlock> block = reuse(bytes, writer);
  if (block == nullptr) {
    block = std::make_shared<LentBlock>();
    block->memory = allocate(bytes);
    block->bytes = bytes;
    blocks_.push_back(block);
  }
  block->last_run = runs_;
  return block;
}

void BlockPool::count_run() {
  ++runs_;
  std::erase_if(blocks_, [&](const auto& block) { return runs_ - block->last_run > kRememberedRuns; });
}

std::shared_ptr<LentBlock> BlockPool::reuse(int64_t bytes, void* writer) {
  const auto found = std::ranges::find_if(blocks_, [&](const auto& block) {
    return is_free(block) && block->bytes >= bytes && block->bytes <= 2 * bytes;
  });
  if (found == blocks_.end() || !await_users(**found, device_, writer)) return nullptr;
  (*found)->users = LentBlock::Users::kNone;
  return *found;
}

std::shared_ptr<std::byte> BlockPool::allocate(int64_t bytes) {
  const WithoutGil released;
  try {
    return device_.allocate(bytes, Device::Memory::kDevice);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kOutOfMemory || std::erase_if(blocks_, is_free) == 0) throw;
  }
  return device_.allocate(bytes, Device::Memory::kDevice);
}

}  // namespace npurt::python
