#include "apps/run/profile_table.h"

#include <fmt/format.h>

#include <map>

#include "apps/common/printable.h"

namespace npurt {
namespace {

struct Cost {
  int kernels = 0;
  double us = 0;
  int64_t flops = 0;
  int64_t bytes = 0;

  Cost& operator+=(const KernelReport& kernel) {
    ++kernels;
    us += kernel.duration_us;
    flops += kernel.flops;
    bytes += kernel.bytes;
    return *this;
  }
};

std::string billions_per_second(int64_t amount, double us) {
  return amount > 0 && us > 0 ? fmt::format("{:.1f}", static_cast<double>(amount) / us / 1e3) : "-";
}

double percent(const Cost& part, const Cost& whole) { return whole.us > 0 ? 100 * part.us / whole.us : 0; }

std::string row(const Cost& cost, const Cost& total, std::string_view label) {
  return fmt::format("{:>11.1f} {:>5.1f}% {:>8} {:>7}  {}\n", cost.us, percent(cost, total),
                     billions_per_second(cost.flops, cost.us), billions_per_second(cost.bytes, cost.us),
                     label);
}

std::string kind(const KernelReport& kernel) { return kernel.kernel + (kernel.is_reference ? "*" : ""); }

}  // namespace

std::string profile_table(const std::vector<KernelReport>& kernels) {
  Cost total;
  Cost reference;
  std::map<std::string, Cost> by_kind;
  for (const KernelReport& kernel : kernels) {
    total += kernel;
    by_kind[kind(kernel)] += kernel;
    if (kernel.is_reference) reference += kernel;
  }
  std::string table = fmt::format("{:>11} {:>6} {:>8} {:>7}  {:<12} {}\n", "time (us)", "share", "GFLOP/s",
                                  "GB/s", "kernel", "ops [nodes]");
  for (const KernelReport& kernel : kernels) {
    const std::string label = fmt::format("{:<12} {} [{}]", kind(kernel), fmt::join(kernel.ops, " "),
                                          fmt::join(kernel.nodes, ", "));
    table += row(Cost() += kernel, total, printable(label));
  }
  table += '\n';
  for (const auto& [name, cost] : by_kind)
    table += row(cost, total, fmt::format("{:<12} x{}", name, cost.kernels));
  table += row(total, total, fmt::format("{:<12} x{}", "total", total.kernels));
  if (reference.kernels > 0) {
    table += fmt::format("* {} ran on the untuned reference, for {:.1f}% of the time\n", reference.kernels,
                         percent(reference, total));
  }
  return table;
}

}  // namespace npurt
