// Prints the speed of each row of the table of micro-kernels, on one thread and one block that stays in the
// cache.
//
// The peak is that of float32 multiply-adds with the row's features, which int8 rows may exceed.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <map>

#include "backends/micro_kernel_case.h"
#include "cpu/peak.h"

namespace npurt::cpu {
namespace {

// A multiple of every tile's height.
constexpr int64_t kRows = 120;
constexpr int64_t kDepth = 320;
constexpr int64_t kPanels = 8;
constexpr std::array kFormNames{"instruction", "quads", "pairs", "widened"};

double giga_operations(const MicroKernel& kernel, DotForm form, int64_t rows, int rounds) {
  MicroKernelCase product(kernel, form, {rows, kDepth, kPanels});
  const int64_t repeats = 4 * kRows / rows + 1;
  double best = 0;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < repeats; ++i) product.run();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best,
                    static_cast<double>(2 * repeats * rows * product.depth() * kPanels * 16) / time.count());
  }
  return best;
}

void print_table(int64_t rows, int rounds) {
  std::map<Isa, double> peaks;
  fmt::print("| Micro-kernel | a | b | Tile | GOP/s | Of the float32 peak |\n|---|---|---|---|--:|--:|\n");
  for (const MicroKernel& kernel : micro_kernels(default_isa())) {
    double& peak = peaks[kernel.features];
    if (peak == 0) peak = peak_gflops(kernel.features, 1, rounds);
    for (const DotForm form : dot_forms(kernel)) {
      const double speed = giga_operations(kernel, form, rows, rounds);
      const std::string name =
          kernel.tile.int8_product == nullptr
              ? std::string(kernel.name)
              : fmt::format("{}, {}", kernel.name, kFormNames.at(static_cast<size_t>(form)));
      fmt::print("| {} | {} | {} | {} x {} | {:.1f} | {:.0f}% |\n", name, dtype_name(kernel.types.a),
                 weight_name(kernel), kernel.tile.rows, kernel.tile.panels * 16, speed, 100 * speed / peak);
    }
  }
}

}  // namespace
}  // namespace npurt::cpu

int main(int argc, char** argv) try {
  int64_t rows = npurt::cpu::kRows;
  int rounds = 20;
  CLI::App app("Times each micro-kernel that this processor runs. NPURT_ISA limits its features.");
  app.add_option("--rows", rows, "Of the block; 1 is as in decoding a token")->check(CLI::Range(1, 1024));
  app.add_option("--rounds", rounds, "Timings to take the best of")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  npurt::cpu::print_table(rows, rounds);
} catch (const std::exception& error) {
  fmt::print(stderr, "micro_kernel_bench: {}\n", error.what());
  return 1;
}
