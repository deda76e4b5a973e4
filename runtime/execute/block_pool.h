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

   private:
    friend class BlockPool;
    explicit Hold(Block* block) : block_(block) {
      if (block_ != nullptr) ++block_->holders;
    }

    Block* block_ = nullptr;
  };

  Hold take(int64_t bytes, const Device* device);
  // Frees all blocks. None may be held.
  void clear();

 private:
  static constexpr int kClassesPerDoubling = 4;
  static constexpr int kClasses = 64 * kClassesPerDoubling;

  std::deque<Block> blocks_;
  BySide<std::array<Block*, kClasses>> free_lists_{};  // By class of size.
};

}  // namespace npurt
