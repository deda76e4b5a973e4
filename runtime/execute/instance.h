// A variant inside one session: its recent bindings, its memory, and the walk over its steps.
#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "base/aligned_buffer.h"
#include "runtime/execute/binding.h"
#include "runtime/execute/output_store.h"
#include "runtime/report/step_report.h"

namespace npurt {

class DeviceLink;

inline constexpr size_t kMaxBindings = 4;  // Of one instance.

// For each value: a constant's elements, or else an address that holds nothing.
std::vector<std::byte*> constant_buffers(const Graph& graph);

// What all of a session's instances share. They run one after another.
struct ExecutionContext {
  explicit ExecutionContext(int threads) : pool(threads) {}

  // Adds the steps [first, end), which began at `start` and have just ended, to the profile.
  void report_launch(const Variant& variant, const Shape& symbols, size_t first, size_t end,
                     std::chrono::steady_clock::time_point start, FunctionRef<int64_t(size_t step)> flops);

  ThreadPool pool;
  std::shared_ptr<DeviceLink> link;  // Only with a device.
  AlignedBuffer arena;               // For Stage::kRun. It grows to the largest need and stays there.
  AlignedBuffer scratch;
  int64_t kernel_count = 0;
  std::optional<std::vector<KernelReport>> profile;
  std::chrono::steady_clock::time_point profile_start;
};

class Instance {
 public:
  Instance(std::shared_ptr<const Variant> variant, ExecutionContext& bench);

  // Makes `symbols` the current sizes, and describes the outputs.
  void bind(const Shape& symbols, OutputStore& outputs);
  void run(std::span<const Tensor> inputs, OutputStore& outputs);

 private:
  void run_stage(Stage stage, AlignedBuffer& memory);
  std::byte* const* buffers_for(size_t step);
  void run_launch(size_t first, size_t end, std::byte* arena);

  std::shared_ptr<const Variant> variant_;
  ExecutionContext& bench_;
  std::list<Binding> bindings_;  // The current one first.
  std::vector<std::byte*> buffers_;
  std::vector<std::byte*> twin_buffers_;
  AlignedBuffer once_memory_;
  AlignedBuffer bind_memory_;
  Stage next_stage_ = Stage::kOnce;  // The first whose results are missing.
};

}  // namespace npurt
