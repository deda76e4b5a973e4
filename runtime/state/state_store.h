// A session's state: the tensors that one run leaves for the next.
//
// A new value is first staged, by a run or by the caller, and the old one stays whole until commit(). A cache
// is staged behind its old entries where it has the capacity; anything else goes to a second buffer. A state
// lives in the memory space of the step that writes it, and comes to the host only when the caller reads it.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor.h"
#include "runtime/execute/execution_context.h"
#include "runtime/state/state_ports.h"

namespace npurt {

class StateStore {
 public:
  // Each cache has room for at least `capacity` entries.
  StateStore(std::span<const StatePort> ports, int64_t capacity, ExecutionContext& context);

  std::span<const StatePort> ports() const { return ports_; }

  // Starts a run: describes each state, in the order of its memory, in `states`. Those that have no value yet
  // are zeros whose sizes follow from `inputs`.
  void supply(std::span<const Tensor> inputs, std::span<Tensor> states);
  // Stages the memory for a run's result, in the space of its `writer`. With `in_place`, it starts with the
  // state's elements.
  Location stage_result(size_t index, const Shape& stored_sizes, const Device* writer, bool in_place);
  // Stages a copy of a plain tensor, which may be unaligned; null stages the lack of a value.
  void stage(size_t index, const Tensor* value);
  // What about the states may explain why a run failed on the `inputs` of supply(); it may be empty.
  std::string advice(std::span<const Tensor> inputs) const;
  void commit() noexcept;
  void discard() noexcept;

  void reset() noexcept;
  // Frees the memory that holds no value. A cache that has one keeps its capacity.
  void trim() noexcept;
  // Keeps the first `length` entries of each cache.
  void rewind(int64_t length);

  // For CacheSlots. Stages zeros for a cache that will never hold more than these sizes and one run's
  // entries.
  ExecutionContext::Rows stage_slots(size_t index, const Shape& sizes);
  void end_slots() noexcept;
  // Where a slot's entries lie. A cache without slots that has a batch of 1 is its own slot 0.
  ExecutionContext::Rows slot_entries(size_t index, int64_t slot) const;
  // A slot's first entries, to and from a plain tensor with a batch of 1. `scratch` has the tensor's size.
  void read_slot(size_t index, int64_t slot, const Shape& own_sizes, std::byte* target) const;
  void write_slot(size_t index, int64_t slot, const Tensor& value, std::byte* scratch);
  ExecutionContext& context() const { return context_; }
  // As rewind(), for a length that every cache has.
  void shorten(int64_t length) noexcept;
  // The sizes of the value that a run has staged.
  const Shape& staged_sizes(size_t index) const { return states_[index].staged_sizes; }

  bool has_value(size_t index) const { return states_[index].has_value; }
  // These need a value. The sizes and strides are in the declared order.
  const Shape& sizes(size_t index) const { return states_[index].sizes; }
  void strides(size_t index, Shape& strides) const;
  int64_t bytes(size_t index) const { return bytes(index, sizes(index)); }
  Location location(size_t index) const { return states_[index].current.start(); }
  // On the host, where it then stays until the next run. Several threads may ask at once.
  std::span<std::byte> memory(size_t index) const;
  void copy_plain(size_t index, std::byte* target) const;

 private:
  enum class Staged { kNothing, kInCurrent, kInNext, kNoValue };
  struct Held {
    bool has_value = false;
    Shape sizes;
    mutable Buffer current;
    bool has_slots = false;
    Staged staged = Staged::kNothing;
    Shape staged_sizes;
    Buffer next;
  };

  void start(size_t index, std::span<const Tensor> inputs);
  void check_result(size_t index) const;
  int64_t bytes(size_t index, const Shape& sizes) const;
  Location stage_in_next(size_t index, const Device* device, bool may_grow = true);

  std::span<const StatePort> ports_;
  int64_t capacity_;
  ExecutionContext& context_;
  mutable std::mutex downloading_;
  std::vector<Held> states_;
};

}  // namespace npurt
