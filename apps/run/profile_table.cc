#include "apps/run/profile_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "apps/common/printable.h"

namespace npurt {
namespace {

constexpr size_t kSlowestRows = 10;
constexpr size_t kLabelWidth = 63;  // For lines of 100 characters.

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
  const std::string shown = printable(label);
  std::string cut = fmt::format("{:.{}}", shown, kLabelWidth);
  if (cut != shown) cut = fmt::format("{:.{}}...", shown, kLabelWidth - 3);
  return fmt::format("{:>11.1f} {:>5.1f}% {:>8} {:>7}  {}\n", cost.us, percent(cost, total),
                     billions_per_second(cost.flops, cost.us), billions_per_second(cost.bytes, cost.us), cut);
}

std::string kind(const KernelReport& kernel) { return kernel.kernel + (kernel.is_reference ? "*" : ""); }

using Rows = std::vector<std::pair<std::string, Cost>>;

std::string section(std::string_view title, const Rows& rows, const Cost& total) {
  std::string text =
      fmt::format("{:>11} {:>6} {:>8} {:>7}  {}\n", "time (us)", "share", "GFLOP/s", "GB/s", title);
  for (const auto& [label, cost] : rows) text += row(cost, total, label);
  return text;
}

Rows slowest(Rows rows, size_t count) {
  std::ranges::stable_sort(rows, std::greater(), [](const auto& one) { return one.second.us; });
  rows.resize(std::min(rows.size(), count));
  return rows;
}

Rows counted(const std::map<std::string, Cost>& costs) {
  Rows rows;
  for (const auto& [label, cost] : costs)
    rows.emplace_back(fmt::format("{:>4} x {}", cost.kernels, label), cost);
  return rows;
}

}  // namespace

std::string profile_table(const std::vector<KernelReport>& kernels, double run_us) {
  Cost total;
  Cost reference;
  Rows steps;
  std::map<std::pair<int, size_t>, size_t> rows;  // Of the steps.
  std::map<std::string, Cost> by_pattern;
  std::map<std::string, Cost> by_kind;
  std::map<std::string, Cost> by_micro_kernel;
  for (const KernelReport& kernel : kernels) {
    total += kernel;
    if (kernel.is_reference) reference += kernel;
    by_kind[kind(kernel)] += kernel;
    if (!kernel.micro_kernel.empty()) by_micro_kernel[kernel.micro_kernel] += kernel;
    by_pattern[fmt::format("{}: {}", kind(kernel), kernel.pattern)] += kernel;
    const std::string node = kernel.nodes.empty() ? "" : kernel.nodes.back();
    // A Loop's trips run the same step.
    const auto [place, is_new] = rows.try_emplace({kernel.plan, kernel.step}, steps.size());
    if (is_new) steps.emplace_back(fmt::format("{} {}: {}", kind(kernel), node, kernel.pattern), Cost());
    steps[place->second].second += kernel;
  }
  std::string table =
      section("the slowest steps", slowest(steps, kSlowestRows), total) + '\n' +
      section("the slowest patterns", slowest(counted(by_pattern), kSlowestRows), total) + '\n' +
      section("each kind of kernel", slowest(counted(by_kind), by_kind.size()), total) +
      row(total, total,
          fmt::format("{:>4} in all; without a profile a run takes {:.1f} us", total.kernels, run_us));
  if (reference.kernels > 0) {
    table += fmt::format("* {} ran on the untuned reference, for {:.1f}% of the time\n", reference.kernels,
                         percent(reference, total));
  }
  if (!by_micro_kernel.empty())
    table += '\n' + section("the products' micro-kernels",
                            slowest(counted(by_micro_kernel), by_micro_kernel.size()), total);
  return table + '\n' + section("each step, in order", steps, total);
}

}  // namespace npurt
