#include "base/stop_signal.h"

#include <algorithm>
#include <chrono>

namespace npurt {
namespace {

constinit const StopSignal kNeverStops;

int64_t now() {
  using namespace std::chrono;
  return duration_cast<microseconds>(steady_clock::now().time_since_epoch()).count();
}

}  // namespace

const char* Stopped::what() const noexcept {
  return by_deadline ? "the deadline has passed; set a later one, or resume the session"
                     : "the session is cancelled; resume it to run again";
}

void StopSignal::set_deadline(int64_t microseconds_from_now) {
  const int64_t start = now();
  const int64_t deadline = start + std::clamp<int64_t>(microseconds_from_now, 0, kNever - start);
  int64_t seen = stop_at_.load(std::memory_order_relaxed);
  while (seen != kCancelled && !stop_at_.compare_exchange_weak(seen, deadline, std::memory_order_relaxed)) {
  }
}

void StopSignal::check(int64_t stop_at) {
  if (stop_at == kCancelled || now() >= stop_at) throw Stopped(stop_at != kCancelled);
}

const StopSignal& current_stop_signal() {
  const StopSignal* signal = Current<const StopSignal>::get();
  return signal != nullptr ? *signal : kNeverStops;
}

}  // namespace npurt
