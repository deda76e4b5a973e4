#include "base/team.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/memory_budget.h"
#include "base/stop_signal.h"

namespace npurt {
namespace {

using TeamClock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A helper leaves when no loop has come for so long. To call it back takes some microseconds.
constexpr auto kHelperPatience = 200us;
// And between two loops after this, so that its scheduler can give it to another session or to the host.
constexpr auto kHelperTerm = 4ms;
// A caller that has waited so long for the last task takes naps, which then add a twentieth at most.
constexpr auto kLongestSpin = 2ms;
constexpr auto kNap = 50us;

// Gives whether `is_over` became true in time. The thread that it waits for may need this core.
template <typename Test>
bool spin_until(const Test& is_over, TeamClock::duration longest) {
  constexpr int kSpinsPerYield = 256;
  for (TeamClock::time_point deadline;; std::this_thread::yield()) {
    for (int spin = 0; spin < kSpinsPerYield; ++spin) {
      if (is_over()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("isb");
#endif
    }
    const TeamClock::time_point now = TeamClock::now();
    if (deadline == TeamClock::time_point()) deadline = now + longest;
    if (now > deadline) return false;
  }
}

}  // namespace

int Team::offer(int64_t tasks, const Body& body) {
  const auto shares = static_cast<int>(std::min(tasks, std::ssize(seats_)));
  loop_ = {&body, shares, &current_stop_signal(), Current<MemoryBudget>::get()};
  fegetmode(&loop_.mode);
  for (int seat = 0; seat < shares; ++seat) {
    seats_[seat].next.store(tasks * seat / shares, std::memory_order_relaxed);
    seats_[seat].end = tasks * (seat + 1) / shares;
  }
  for (int seat = 1; seat < shares; ++seat)
    seats_[seat].state.store(State::kOffered, std::memory_order_release);
  return shares;
}

void Team::throw_failure() {
  if (!has_failed_.load(std::memory_order_relaxed)) return;
  has_failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::run(int64_t tasks, Body body, FunctionRef<bool()> enlist) {
  const int shares = offer(tasks, body);
  // A helper that is leaving is either counted here, or sees the offer.
  int absent = absent_.exchange(0);
  while (absent > 0 && enlist()) --absent;
  if (absent > 0) absent_ += absent;

  work(0);
  for (int seat = 1; seat < shares; ++seat) {
    std::atomic<State>& state = seats_[seat].state;
    State seen = state.load(std::memory_order_acquire);
    if (seen == State::kOffered) state.compare_exchange_strong(seen, State::kIdle);
    const auto is_idle = [&] { return state.load(std::memory_order_acquire) == State::kIdle; };
    if (spin_until(is_idle, kLongestSpin)) continue;
    while (!is_idle()) std::this_thread::sleep_for(kNap);
  }
  throw_failure();
}

void Team::run_in_seats(int64_t tasks, Body body, FunctionRef<void(int)> fill) {
  const int shares = offer(tasks, body);
  if (shares > 1) {
    seats_[0].state.store(State::kOffered, std::memory_order_release);
    fill(shares);
    for (int seat = 0; seat < shares; ++seat)
      seats_[seat].state.store(State::kIdle, std::memory_order_relaxed);
  }
  work(0);
  throw_failure();
}

void Team::take_seat(size_t seat) noexcept {
  femode_t own_mode{};
  fegetmode(&own_mode);
  if (seat < seats_.size()) take_offer(static_cast<int>(seat));
  fesetmode(&own_mode);
}

void Team::help(int seat) noexcept {
  femode_t own_mode{};
  fegetmode(&own_mode);
  const auto has_news = [&] {
    return seats_[seat].state.load(std::memory_order_relaxed) == State::kOffered ||
           !expects_loops_.load(std::memory_order_relaxed);
  };
  for (const TeamClock::time_point end = TeamClock::now() + kHelperTerm;
       spin_until(has_news, kHelperPatience);) {
    const bool has_worked = take_offer(seat);
    if (has_worked ? TeamClock::now() > end : !expects_loops_.load(std::memory_order_relaxed)) break;
  }
  ++absent_;
  take_offer(seat);
  fesetmode(&own_mode);
}

bool Team::take_offer(int seat) noexcept {
  __builtin_prefetch(&loop_);
  State offered = State::kOffered;
  if (!seats_[seat].state.compare_exchange_strong(offered, State::kTaken)) return false;
  {
    const Current stop(loop_.stop);
    const Current budget(loop_.budget);
    fesetmode(&loop_.mode);
    work(seat);
  }
  seats_[seat].state.store(State::kIdle, std::memory_order_release);
  return true;
}

// A thread starts with the same share in every loop, where its cache has the last one's results.
void Team::work(int seat) noexcept {
  const int shares = loop_.shares;
  try {
    for (int i = 0; i < shares; ++i) {
      Seat& share = seats_[(seat + i) % shares];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= share.end) break;
        loop_.stop->poll();
        (*loop_.body)(task, seat);
      }
    }
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    for (int i = 0; i < shares; ++i) seats_[i].next.store(seats_[i].end, std::memory_order_relaxed);
  }
}

}  // namespace npurt
