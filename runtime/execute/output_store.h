// Holds the outputs of a run, in the caller's memory or its own.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/memory_ranges.h"
#include "formats/tensor.h"
#include "runtime/execute/execution_context.h"

namespace npurt {

class StateStore;

class OutputStore {
 public:
  // The first outputs go to `states`, where there are any, and have no targets.
  OutputStore(size_t count, const ExecutionContext& context, StateStore* states = nullptr);

  // Starts a run. Earlier outputs that are among `inputs` stay untouched.
  void begin(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets = {});

  // Where its own memory for an output is from the next place() on: the device's, or for null the host's.
  void keep_on(size_t index, const Device* device) { devices_[index] = device; }

  void describe(size_t index, DType dtype, const Shape& shape);
  // Finds memory for an output that has been described. A state's is in the space of its `writer`, and for an
  // update `in_place` it starts with the old entries.
  Location place(size_t index, const std::string& name, const Device* writer, bool in_place);

  // Frees its own memory, but for the blocks that `is_needed` accepts.
  void trim(FunctionRef<bool(std::span<const std::byte>)> is_needed);

  const std::vector<Tensor>& tensors() const { return tensors_; }

  // The space of a run's input. A state's is known, and asking a device takes microseconds.
  const Device* device_of(size_t input, std::byte* data) const;
  // If not empty, it is called once the last outputs are queued, and before they are waited for.
  std::function<void()> on_queued;

 private:
  std::vector<Tensor> tensors_;
  std::vector<Buffer> own_;
  std::vector<Buffer> spare_;
  std::vector<const Device*> devices_;
  std::span<const std::span<std::byte>> targets_;
  MemoryRanges read_;  // The inputs of the run.
  const ExecutionContext& context_;
  StateStore* states_;
  size_t state_count_;
};

}  // namespace npurt
