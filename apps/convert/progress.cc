#include "apps/convert/progress.h"

#include <chrono>
#include <cstdio>

#include "apps/common/printable.h"

namespace npurt {

Progress::Progress() : printer_([this] { print_until_done(); }) {}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    is_done_ = true;
  }
  ended_.notify_one();
  printer_.join();
}

void Progress::set_stage(std::string stage) {
  stage = printable(stage);
  const std::lock_guard lock(mutex_);
  stage_.swap(stage);
  is_new_ = true;
}

// It throws nothing, as nobody could catch it.
void Progress::print_until_done() {
  constexpr std::chrono::seconds kInterval(2);
  constexpr int kMostSkipped = 4;
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  for (int skipped = 0; !ended_.wait_for(lock, kInterval, [this] { return is_done_; });) {
    if (!is_new_ && skipped++ < kMostSkipped) continue;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::fprintf(stderr, "[%.0f s] %s\n", elapsed.count(), stage_.c_str());
    is_new_ = false;
    skipped = 0;
  }
}

}  // namespace npurt
