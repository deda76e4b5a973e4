// Holds the outputs of a run, in the caller's memory or its own.
#pragma once

#include <span>
#include <vector>

#include "base/memory_ranges.h"
#include "formats/tensor.h"
#include "runtime/execute/device_buffer.h"

namespace npurt {

class StateStore;

class OutputStore {
 public:
  // The first outputs go to `states`, where there are any, and have no targets.
  explicit OutputStore(size_t count = 0, StateStore* states = nullptr);

  // Starts a run. Earlier outputs that are among `inputs` stay untouched.
  void begin(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets = {});

  // Where its own memory for an output is from the next place() on: the device's, or for null the host's.
  void keep_on(size_t index, const Device* device) { devices_[index] = device; }

  void describe(size_t index, DType dtype, const Shape& shape);
  // Finds memory for an output that has been described.
  std::byte* place(size_t index, const std::string& name);
  // The same for a cache, whose memory then starts with its old entries. place() gives that again.
  std::byte* extend(size_t index);

  // Frees its own memory, but for the blocks that `is_needed` accepts.
  void trim(FunctionRef<bool(std::span<const std::byte>)> is_needed);

  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<DeviceBuffer> own_;
  std::vector<DeviceBuffer> spare_;
  std::vector<const Device*> devices_;
  std::span<const std::span<std::byte>> targets_;
  MemoryRanges read_;  // The inputs of the run.
  StateStore* states_;
  size_t state_count_;
};

}  // namespace npurt
