#include "fenced_memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "base/aligned_buffer.h"
#include "base/error.h"

namespace npurt::fenced {
namespace {

std::mutex g_mutex;
std::map<const std::byte*, AlignedBuffer> g_blocks;
int64_t g_bytes = 0;

std::byte* find(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  const std::lock_guard lock(g_mutex);
  auto block = g_blocks.upper_bound(byte);
  if (block == g_blocks.begin()) return nullptr;
  --block;
  return byte - block->first <= block->second.size() ? block->second.data() + (byte - block->first) : nullptr;
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  const std::lock_guard lock(g_mutex);
  if (bytes > kCapacity - g_bytes)
    fail(ErrorCode::kOutOfMemory, "out of device memory: cannot allocate {} bytes", bytes);
  AlignedBuffer block(bytes);
  std::memset(block.data(), 0xff, block.size());
  const int64_t span = block.size() + 1;
  auto* fence = static_cast<std::byte*>(mmap(nullptr, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  g_blocks[fence] = std::move(block);
  g_bytes += bytes;
  return {fence, [=](std::byte* freed) {
            const std::lock_guard freeing(g_mutex);
            g_blocks.erase(freed);
            g_bytes -= bytes;
            munmap(freed, span);
          }};
}

bool holds(const void* address) { return find(address) != nullptr; }

std::byte* reach(const std::byte* address) {
  std::byte* bytes = find(address);
  if (bytes == nullptr) fail(ErrorCode::kInternal, "the test device was given an address outside its memory");
  return bytes;
}

}  // namespace npurt::fenced
