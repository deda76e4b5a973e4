// Memory for the tensors that pass from one segment to another. A block that nothing holds serves the next of
// about its size, so a run takes memory for what is alive at once, not for all that it hands on.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "runtime/execute/buffer.h"
#include "runtime/plans/buffer_lifetimes.h"

namespace npurt {

class BlockPool {
  struct Block {
    Buffer buffer;
    int holders = 0;
    int64_t used = 0;  // By the longest tensor in it.
    Block** free_list = nullptr;
    Block* next_free = nullptr;
  };

 public:
  // Shares a block, like a shared_ptr that never allocates. It must not outlive the pool.
  class Hold {
   public:
    Hold() = default;
    Hold(const Hold& other) : Hold(other.block_) {}
    Hold& operator=(Hold other) noexcept {
      std::swap(block_, other.block_);
      return *this;
    }
    ~Hold() {
      if (block_ != nullptr && --block_->holders == 0)
        block_->next_free = std::exchange(*block_->free_list, block_);
    }

    explicit operator bool() const { return block_ != nullptr; }
    const Buffer& buffer() const { return block_->buffer; }
    bool is_sole() const { return block_ != nullptr && block_->holders == 1; }
    // Lengthens a tensor of `old_bytes` where it lies, if there is room that no other has taken. Those who
    // hold the shorter one see no change.
    bool extend(int64_t old_bytes, int64_t bytes) const {
      if (block_ == nullptr || block_->used != old_bytes || bytes > block_->buffer.size()) return false;
      block_->used = bytes;
      return true;
    }

   private:
    friend class BlockPool;
    explicit Hold(Block* block) : block_(block) {
      if (block_ != nullptr) ++block_->holders;
    }

    Block* block_ = nullptr;
  };

  // With room for `spare` more bytes at least.
  Hold take(int64_t bytes, const Device* device, int64_t spare = 0);
  // Frees all blocks. None may be held.
  void clear();

 private:
  static constexpr int kClassesPerDoubling = 4;
  static constexpr int kClasses = 64 * kClassesPerDoubling;

  Block* find_block(int64_t bytes, const Device* device);

  std::deque<Block> blocks_;
  BySide<std::array<Block*, kClasses>> free_lists_{};  // By class of size.
};

}  // namespace npurt
