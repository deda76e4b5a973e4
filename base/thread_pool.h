// The parallel loop: oneTBB workers in an arena that belongs to one session.
#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.h"

namespace npurt {

// Runs a pool's loops in place of oneTBB.
class ParallelLoop {
 public:
  virtual ~ParallelLoop() = default;
  virtual int workers() const = 0;
  // As ThreadPool::run().
  virtual void run(int64_t tasks, FunctionRef<void(int64_t task, int worker)> body) = 0;
};

class ThreadPool {
 public:
  // 0 asks for every core that the process may use; larger requests are clamped to that.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Hands all loops to `loop`, which outlives the pool. Nothing may have been sized for the pool yet.
  void delegate_to(ParallelLoop& loop);

  // Keeps the workers at hand while `body` runs, which makes the loops that it starts cheaper.
  void enter(FunctionRef<void()> body);

  // Calls body(task, worker) for each task in [0, tasks) and waits for all. No two running calls
  // share a `worker`, which is below size(). Each worker starts on its own contiguous share of the
  // tasks, so consecutive loops over the same data find it in the same core's cache.
  void run(int64_t tasks, FunctionRef<void(int64_t task, int worker)> body);

 private:
  struct Workers;
  int size_;
  std::unique_ptr<Workers> workers_;  // Null for one thread, which never touches oneTBB.
  ParallelLoop* delegate_ = nullptr;
};

}  // namespace npurt
