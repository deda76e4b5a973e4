// Keeps the KV caches of a generator's chats, and moves them to where they are needed.
//
// A cache is in one of three places. The session `alone` has a batch of 1, and runs prompts and a reply that
// has no company. The session `together` has slots, which are resized as they fill and empty. Any other cache
// is parked, as a saved state. One whose chat is gone stays until its place is needed, so later chats can
// reuse it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tasks/generate/decoder.h"

namespace npurt::tasks {

struct Cache {
  std::vector<TokenId> tokens;  // Those that it holds.
  bool is_long = false;         // Whether they have the rotary frequencies of a long sequence.
  std::vector<char> parked;
};

using SharedCache = std::shared_ptr<Cache>;

// Where a call fails, each cache is whole or has been emptied.
class CachePool {
 public:
  CachePool(npurt_session* alone, npurt_session* together, bool is_on_device)
      : alone_(alone), together_(together), is_on_device_(is_on_device) {}

  // Moves the cache to `alone`.
  void make_alone(const SharedCache& cache);
  // The same, and makes it hold as much of the start of `tokens` as some cache has.
  void reuse_prefix(const SharedCache& cache, std::span<const TokenId> tokens, bool is_long);

  // Makes the slots suit `count` sequences of up to `length` entries, which is at most `limit`.
  void fit_slots(size_t count, int64_t length, int64_t limit);
  // After fit_slots(): gives each of the caches a slot, and leaves all slots room for a token.
  void fill_slots(std::span<const SharedCache> caches);
  // Parks the slots' caches, and frees their memory.
  void end_slots() { resize_slots(0, 0); }
  // Null where a slot is free.
  std::span<const SharedCache> slots() const { return slots_; }
  int64_t capacity() const { return capacity_; }

 private:
  void rewind_slot(size_t slot) const;
  std::vector<char> save(const SharedCache& cache) const;
  void park(SharedCache& place);
  void forget(const SharedCache& cache);
  void resize_slots(size_t count, int64_t capacity);

  npurt_session* alone_;
  npurt_session* together_;
  bool is_on_device_;
  SharedCache in_alone_;
  std::vector<SharedCache> slots_;
  int64_t capacity_ = 0;
  std::vector<std::weak_ptr<Cache>> known_;  // All that have been alone.
};

}  // namespace npurt::tasks
