// One stage of a device's plan on concrete sizes: its kernels, a place on each side for every buffer, and the
// walk over its steps.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/execute/device_weights.h"
#include "runtime/execute/instance.h"

namespace npurt {

class DeviceStage {
 public:
  // Takes from `similar`, if there is one, the kernels whose sizes are the same.
  DeviceStage(const Variant& variant, Stage stage, const Shape& symbols, ExecutionContext& bench,
              const DeviceStage* similar);

  // Reserves memory, and points `buffers` at it. The queue must be empty.
  void place(KeptMemory& kept, SidedBuffers& buffers);
  bool has_place(ValueId buffer, bool on_device) const { return has_place_[on_device][buffer]; }
  // The side on which a buffer is last written.
  bool ends_on_device(ValueId buffer) const { return ends_on_device_[buffer]; }

  // Queues the steps. From the second time on, runs of device kernels are recorded and replayed, as long as
  // the arena has not moved and `version`, which stands for the earlier stages' buffers, is the same.
  void run(const SidedBuffers& buffers, int64_t version);

 private:
  struct Slot {
    ValueId buffer;  // kNoValue for the workspace of `step`.
    size_t step;
    int64_t offset;
  };
  struct Region {
    std::vector<Slot> slots;
    int64_t bytes = 0;
  };
  struct BoundStep {
    std::shared_ptr<BoundKernel> kernel;  // Null for a transfer.
    int64_t transfer_bytes = 0;
    std::byte* workspace = nullptr;
    std::unique_ptr<Queue::Recording> recording;  // Of the device kernels from here on.
  };

  const Step& step(size_t index) const { return variant_.plan.steps[first_ + index]; }
  bool is_device_kernel(size_t index) const { return step(index).on_device && steps_[index].kernel; }
  int64_t bytes_of(ValueId buffer) const;
  void bind_steps(const DeviceStage* similar);
  void lay_out(bool on_device, bool is_last_stage);
  void run_step(size_t index, const SidedBuffers& buffers);
  size_t replay_from(size_t index, const SidedBuffers& buffers);

  const Variant& variant_;
  ExecutionContext& bench_;
  Shape symbols_;
  size_t first_ = 0;
  std::vector<BoundStep> steps_;
  std::array<Region, 2> kept_;
  std::array<Region, 2> temporary_;
  std::array<std::vector<bool>, 2> has_place_;
  std::vector<bool> ends_on_device_;
  int64_t scratch_bytes_ = 0;

  // Of the last run. Recordings hold addresses.
  std::pair<const std::byte*, int64_t> memory_{nullptr, -1};
};

}  // namespace npurt
