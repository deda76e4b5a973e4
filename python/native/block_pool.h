// A session's blocks of device memory for the outputs that it gives away. Each is used again once its holders
// have let go. A consumer does that as soon as it has queued its last read, so the next writer must wait.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backends/device.h"

namespace npurt::python {

struct LentBlock {
  // Where consumers may have queued work on it. A queue of their own may be gone by the time that matters, so
  // it is not remembered.
  enum class Users { kNone, kDefaultQueue, kAnyQueue };

  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
  int64_t last_run = 0;
  std::atomic<Users> users = Users::kNone;
};

// Puts the users' work before what `queue` does next. False where it cannot just now. It needs the GIL.
bool await_users(const LentBlock& block, const Device& device, void* queue);

// It needs the GIL, and one thread at a time.
class BlockPool {
 public:
  explicit BlockPool(const Device& device) : device_(device) {}

  // For the native queue `writer` to write.
  std::shared_ptr<LentBlock> take(int64_t bytes, void* writer);
  // Forgets the blocks that have not been taken for long. Those that are held last as long as that.
  void count_run();
  void trim() { blocks_.clear(); }

 private:
  std::shared_ptr<LentBlock> reuse(int64_t bytes, void* writer);
  std::shared_ptr<std::byte> allocate(int64_t bytes);

  const Device& device_;
  std::vector<std::shared_ptr<LentBlock>> blocks_;
  int64_t runs_ = 0;
};

}  // namespace npurt::python
