// A session's state: the tensors that one run leaves for the next.
//
// A new value is first staged, by a run or by the caller, and the old one stays whole until commit(). A cache
// is staged behind its old entries where it has the capacity; anything else goes to a second buffer.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/aligned_buffer.h"
#include "formats/tensor.h"
#include "runtime/state/state_ports.h"

namespace npurt {

class StateStore {
 public:
  // Each cache has room for at least `capacity` entries.
  StateStore(std::span<const StatePort> ports, int64_t capacity);

  std::span<const StatePort> ports() const { return ports_; }

  // Starts a run: describes each state, in the order of its memory, in `states`. Those that have no value yet
  // are zeros whose sizes follow from `inputs`.
  void supply(std::span<const Tensor> inputs, std::span<Tensor> states);
  // Stages the memory for a run's result. With `extends`, it starts with the state's elements.
  std::byte* stage_result(size_t index, const Shape& stored_sizes, bool extends);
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

  bool has_value(size_t index) const { return slots_[index].has_value; }
  // These need a value. The sizes and strides are in the declared order.
  const Shape& sizes(size_t index) const { return slots_[index].sizes; }
  void strides(size_t index, Shape& strides) const;
  std::span<std::byte> memory(size_t index) const;
  void copy_plain(size_t index, std::byte* target) const;

 private:
  enum class Staged { kNothing, kInCurrent, kInNext, kNoValue };
  struct Slot {
    bool has_value = false;
    Shape sizes;
    AlignedBuffer current;
    Staged staged = Staged::kNothing;
    Shape staged_sizes;
    AlignedBuffer next;
  };

  void start(size_t index, std::span<const Tensor> inputs);
  void check_result(size_t index) const;
  int64_t bytes(size_t index, const Shape& sizes) const;
  std::byte* stage_in_next(size_t index);

  std::span<const StatePort> ports_;
  int64_t capacity_;
  std::vector<Slot> slots_;
};

}  // namespace npurt
