#include "cpu/peak.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/peak.cc"
#include <hwy/foreach_target.h>
// Highway wants this one after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns the number of operations done. Each chain waits for its own last result, so there must be enough of
// them to fill every pipeline, and few enough to stay in registers.
template <int... Chain>
double run_chains(int64_t steps, std::integer_sequence<int, Chain...>) {
  const hn::ScalableTag<float> d;
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  const auto term = hn::Set(d, opaque);
  hn::Vec<decltype(d)> chains[] = {hn::Set(d, opaque + Chain)...};
  for (int64_t step = 0; step < steps; ++step)
    ((chains[Chain] = hn::MulAdd(chains[Chain], factor, term)), ...);
  opaque = (hn::GetLane(hn::SumOfLanes(d, chains[Chain])) + ...);
  return 2.0 * static_cast<double>(steps * sizeof...(Chain) * hn::Lanes(d));
}

double multiply_add(int64_t steps) {
  return run_chains(steps, std::make_integer_sequence < int, HWY_ARCH_X86 ? 12 : 24 > ());
}

}  // namespace npurt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt {
namespace {

// About 10 ms.
constexpr int64_t kSteps = 5'000'000;

// One clock covers all threads, so that those which share a core do not count it twice.
double gflops(Isa isa, int threads) {
  std::vector<std::future<double>> parts;
  const auto start = std::chrono::steady_clock::now();
  for (int thread = 0; thread < threads; ++thread) {
    parts.push_back(std::async(thread == 0 ? std::launch::deferred : std::launch::async,
                               NPURT_FOR_ISA(isa, multiply_add), kSteps));
  }
  double operations = 0;
  for (std::future<double>& part : parts) operations += part.get();
  return operations /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

double peak_gflops(Isa isa, int threads, int rounds) {
  double best = 0;
  for (int round = 0; round < rounds; ++round) best = std::max(best, gflops(isa, threads));
  return best;
}

}  // namespace npurt
#endif
