// Hands a caller's loops to helping threads through a cache line each, which takes a fraction of the time
// that a scheduler's tasks do.
//
// No helper is promised. So a loop is only offered, whoever finishes a share goes on to the others', and the
// caller waits for those alone that took the offer.
#pragma once

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <exception>
#include <vector>

#include "base/aligned_buffer.h"
#include "base/function_ref.h"

namespace npurt {

class MemoryBudget;
class StopSignal;

class Team {
 public:
  using Body = FunctionRef<void(int64_t task, int worker)>;

  // The caller has seat 0.
  explicit Team(int size) : seats_(size), absent_(size - 1) {}

  // While it is set, helpers wait a little for the next loop.
  void expect_loops(bool expects) { expects_loops_.store(expects, std::memory_order_relaxed); }

  // As ThreadPool::run(). `enlist` is to make another thread call help() if it can, and gives false if it is
  // sure that none will.
  void run(int64_t tasks, Body body, FunctionRef<bool()> enlist);
  // No two threads may be in one seat.
  void help(int seat) noexcept;

  // The same with no helpers that stay. `fill` is to have take_seat() called for each seat below its
  // argument, and to wait for those calls. The caller does whatever they leave.
  void run_in_seats(int64_t tasks, Body body, FunctionRef<void(int seats)> fill);
  void take_seat(size_t seat) noexcept;

 private:
  enum class State { kIdle, kOffered, kTaken };
  struct alignas(kAlignment) Seat {
    std::atomic<State> state = State::kIdle;
    std::atomic<int64_t> next = 0;  // Of its share of the tasks.
    int64_t end = 0;
  };
  // Results must not depend on the thread count, so all work is done in the caller's floating-point mode.
  struct alignas(kAlignment) Loop {
    const Body* body;
    int shares;
    const StopSignal* stop;
    MemoryBudget* budget;
    femode_t mode;
  };

  // Gives the number of shares.
  int offer(int64_t tasks, const Body& body);
  void throw_failure();
  bool take_offer(int seat) noexcept;
  void work(int seat) noexcept;

  std::vector<Seat> seats_;
  std::atomic<bool> expects_loops_ = false;
  Loop loop_{};
  alignas(kAlignment) std::atomic<int> absent_;  // Helpers that are neither here nor called for.
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace npurt
