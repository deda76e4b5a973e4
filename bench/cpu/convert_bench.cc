// Prints the speed of layout conversions as a share of memcpy's, on one thread.
//
// Each conversion alternates with a memcpy between the same two buffers, and the best thread CPU time
// of each is kept, so that other load on the machine matters little.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>
#include <ctime>
#include <limits>

#include "base/aligned_buffer.h"
#include "formats/convert.h"

namespace npurt {
namespace {

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

void keep_best(double& best, FunctionRef<void()> work) {
  const double start = thread_seconds();
  work();
  best = std::min(best, thread_seconds() - start);
}

void measure(const StorageDesc& from, const StorageDesc& to, int rounds) {
  const AlignedBuffer source(storage_bytes(from));
  const AlignedBuffer target(storage_bytes(to));
  std::memset(source.data(), 1, source.size());
  const int64_t bytes = byte_size(from.dtype, element_count(from.base_sizes));
  const Conversion conversion(from, to);
  double copying = std::numeric_limits<double>::infinity();
  double converting = copying;
  for (int round = 0; round < rounds; ++round) {
    keep_best(copying, [&] { std::memcpy(target.data(), source.data(), bytes); });
    keep_best(converting, [&] {
      conversion.run(std::span(source.data(), storage_bytes(from)),
                     std::span(target.data(), storage_bytes(to)));
    });
  }
  const double gigabytes = 1e-9 * static_cast<double>(bytes);
  fmt::print("{:<11} {:<11} {:<8} {:<18} {:>6.1f} {:>7.1f} {:>5.0f}%\n", format_name(from.format),
             format_name(to.format), dtype_name(from.dtype), shape_text(from.base_sizes),
             gigabytes / converting, gigabytes / copying, 100 * copying / converting);
}

struct Case {
  Format format;
  Shape sizes;  // The first is replaced by what fills the buffer.
};

void measure_all(int64_t bytes, int rounds, const std::string& only) {
  const Case cases[] = {
      {Format::kFractalNZ, {0, 4096}},       {Format::kFractalNZ, {0, 3001}},
      {Format::kNC1HWC0, {0, 64, 128, 128}}, {Format::kNC1HWC0, {0, 256, 56, 56}},
      {Format::kNHWC, {0, 64, 56, 56}},      {Format::kNHWC, {0, 3, 224, 224}},
      {Format::kFractalZ, {0, 512, 3, 3}},
  };
  fmt::print("{:<11} {:<11} {:<8} {:<18} {:>6} {:>7} {:>6}\n", "from", "to", "dtype", "sizes", "GB/s",
             "memcpy", "share");
  for (auto [format, sizes] : cases) {
    if (!only.empty() && format_from_name(only) != format) continue;
    for (const DType dtype : {DType::kI8, DType::kF16, DType::kF32}) {
      sizes[0] = std::max<int64_t>(bytes / byte_size(dtype, element_count(std::span(sizes).subspan(1))), 1);
      const StorageDesc plain = describe(dtype, sizes, base_format(format));
      const StorageDesc stored = describe(dtype, sizes, format);
      measure(plain, stored, rounds);
      measure(stored, plain, rounds);
    }
  }
}

}  // namespace
}  // namespace npurt

int main(int argc, char** argv) {
  int64_t megabytes = 64;
  int rounds = 15;
  std::string only;
  CLI::App app("Compares layout conversions with memcpy.");
  app.add_option("--megabytes", megabytes, "The size of each tensor")->check(CLI::Range(1, 1 << 16));
  app.add_option("--rounds", rounds, "Timings to take the best of")->check(CLI::PositiveNumber);
  app.add_option("--format", only, "Measure only this format");
  CLI11_PARSE(app, argc, argv);
  npurt::measure_all(megabytes << 20, rounds, only);
}
