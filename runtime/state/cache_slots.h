// Divides a session's caches into slots, each with a sequence of its own length.
// fusion/segments/cache_lengths.h tells how a plan reads them.
//
// A cache then always has the sizes of its capacity, and each slot's entries come first.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/state/state_store.h"

namespace npurt {

class CacheSlots {
 public:
  // Replaces the states by empty slots. Refuses states that are not caches with their batch first.
  CacheSlots(StateStore& states, int64_t count, int64_t capacity);

  // The slots that remain keep their entries.
  void resize(int64_t count, int64_t capacity);
  int64_t count() const { return std::ssize(padding_); }
  int64_t length(int64_t slot) const;
  // For a run: int64 [count], by how much each slot falls short of the capacity.
  void describe_padding(Tensor& tensor);

  // What about the slots may explain why a run failed on these inputs; it may be empty.
  std::string advice(std::span<const Tensor> inputs) const;
  // After a run has staged the states: refuses one that overfills a slot.
  void check_room() const;
  // In place of the store's.
  void commit() noexcept;

  void clear() noexcept;
  // Keeps a slot's first `length` entries, or those of every slot.
  void rewind(int64_t slot, int64_t length);
  void rewind_all(int64_t length);

  // A slot of a cache as a plain tensor with a batch of 1.
  Shape sizes(size_t state, int64_t slot) const;
  void copy_plain(size_t state, int64_t slot, std::byte* target) const;
  // Takes such a tensor, which may be unaligned, for each state. A null one is empty.
  void fill(int64_t slot, std::span<const std::optional<Tensor>> values);

  // Takes the caches of the same model in another session, without a way through the host.
  void copy_from(int64_t slot, const StateStore& source);

 private:
  int64_t added() const;
  void check_rewind(int64_t slot, int64_t length) const;
  // Refuses sizes that a slot cannot take, and returns their length. Null ones are empty.
  int64_t check_entries(int64_t slot, FunctionRef<const Shape*(size_t state)> sizes_of) const;

  StateStore& states_;
  int64_t capacity_;
  std::vector<int64_t> padding_;
};

}  // namespace npurt
