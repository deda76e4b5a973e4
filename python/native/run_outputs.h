// Where the outputs of a session's runs go: to the caller's buffers, to new NumPy arrays, or to DeviceArrays.
// Where their sizes are known beforehand, a run writes straight there.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "python/native/block_pool.h"
#include "python/native/run_tensor.h"

namespace npurt::python {

// A caller who allocates on the device in the order of a queue, as PyTorch does.
struct OutputAllocator {
  nb::handle allocate;  // From an output's index and sizes to a dense tensor's capsule.
  void* queue;
};

class RunOutputs {
 public:
  RunOutputs(npurt_session* session, std::span<const Port> ports, const SessionPlace& place);

  // Prepares the session for its inputs' new sizes.
  void prepare();

  // These are the steps of one run. `buffers` has one or None for each output, or names some.
  void take_buffers(nb::handle buffers);
  void set(bool is_on_device, const OutputAllocator* allocator);
  nb::list collect();
  void release();

  void trim();

 private:
  struct Output {
    std::optional<Shape> sizes;
    nb::object result;  // The caller's buffer, or a new one on the device.
    RunTensor borrowed;
    std::optional<ResultArray> array;
  };

  npurt_tensor borrow(size_t index);
  npurt_tensor make_on_device(size_t index, std::span<const int64_t> sizes, void* writer);
  void copy_on_device(size_t index);
  npurt_tensor sessions_own(size_t index) const;

  npurt_session* session_;
  std::span<const Port> ports_;
  SessionPlace place_;
  std::vector<Output> outputs_;
  std::optional<BlockPool> blocks_;
  std::unique_ptr<Queue> copies_;  // For results whose sizes depend on data.
  bool is_on_device_ = false;
  const OutputAllocator* allocator_ = nullptr;
};

}  // namespace npurt::python
