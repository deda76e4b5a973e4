// Prints the fp32 multiply-add peak in GFLOP/s, on the instruction set that npurt's kernels would use.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "cpu/peak.h"

int main(int argc, char** argv) try {
  int threads = 1;
  int rounds = 20;
  CLI::App app("Prints the fp32 multiply-add peak in GFLOP/s. NPURT_ISA chooses the instruction set.");
  app.add_option("--threads", threads, "Threads whose total is measured")->check(CLI::Range(1, 1024));
  app.add_option("--rounds", rounds, "Timings to take the best of")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  fmt::print("{:.1f}\n", npurt::peak_gflops(npurt::default_isa(), threads, rounds));
} catch (const std::exception& error) {
  fmt::print(stderr, "fma_peak: {}\n", error.what());
  return 1;
}
