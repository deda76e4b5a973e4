// The one interface of a device: say what it runs (Target), prepare each step at load, bind it to
// concrete sizes, and run it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "backends/location.h"
#include "base/thread_pool.h"
#include "fusion/plan.h"
#include "fusion/target.h"

namespace npurt {

class Queue;

struct RunContext {
  std::byte* const* buffers = nullptr;  // By ValueId.
  std::byte* workspace = nullptr;
  std::byte* scratch = nullptr;
  int64_t scratch_stride = 0;  // From one worker's to the next.
  ThreadPool* pool = nullptr;  // Null where the kernel must stay on this thread.

  // A step on a device has these instead.
  Queue* queue = nullptr;
  const Location* device_buffers = nullptr;
  const Location* device_workspace = nullptr;

  RunContext serial() const { return {buffers, workspace, scratch, scratch_stride, nullptr}; }

  // Calls body(task, scratch) for each task in [0, tasks).
  void parallel(int64_t tasks, FunctionRef<void(int64_t, std::byte*)> body) const;
};

struct BindContext {
  std::span<const int64_t> symbols;
  int threads = 1;         // May shape how work is split, but never a result.
  Queue* queue = nullptr;  // For a step on a device.
};

// A step on concrete sizes. It belongs to one session, and tuned ones run without allocating.
class BoundKernel {
 public:
  virtual ~BoundKernel() = default;
  virtual void run(const RunContext& context) = 0;

  int64_t workspace_bytes = 0;  // Shared by the workers, for the length of the step.
  int64_t scratch_bytes = 0;    // For each worker.
  int64_t flops = 0;
  std::string_view micro_kernel;  // Of a product on the CPU: its row in cpu/gemm/micro_kernels.cc.
};

// A step on symbolic sizes, shared by all sessions. It and what it binds may refer into the plan.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::unique_ptr<BoundKernel> bind(const BindContext& context) const = 0;
  // Whether it may also run steps that differ in their buffers alone. It then learns nothing of their
  // contents but through a RunContext, keeps nothing between runs, and names no node in an error.
  virtual bool is_shareable() const { return false; }
};

class Backend : public Target {
 public:
  virtual std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const = 0;
  // Null unless it has memory of its own.
  virtual const Device* device() const { return nullptr; }
};

}  // namespace npurt
