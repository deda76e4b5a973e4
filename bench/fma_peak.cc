// Prints the fp32 multiply-add peak in GFLOP/s, on the instruction set that npurt's kernels would use.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "base/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cc"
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
}  // namespace npurt

int main(int argc, char** argv) try {
  int threads = 1;
  int rounds = 20;
  CLI::App app("Prints the fp32 multiply-add peak in GFLOP/s. NPURT_ISA chooses the instruction set.");
  app.add_option("--threads", threads, "Threads whose total is measured")->check(CLI::Range(1, 1024));
  app.add_option("--rounds", rounds, "Timings to take the best of")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  double best = 0;
  for (int round = 0; round < rounds; ++round)
    best = std::max(best, npurt::gflops(npurt::default_isa(), threads));
  fmt::print("{:.1f}\n", best);
} catch (const std::exception& error) {
  fmt::print(stderr, "fma_peak: {}\n", error.what());
  return 1;
}
#endif
