// What npu-run tells programs. Keys are only ever added.
#pragma once

#include <string>
#include <vector>

#include "apps/run/compare.h"
#include "apps/run/summary.h"
#include "runtime/report/step_report.h"

namespace npurt {

struct RunReport {
  std::string device;
  int threads = 0;
  double load_ms = 0;
  double first_run_ms = 0;
  int64_t kernels = 0;
  std::vector<Summary> outputs;  // Of the first run.

  int bench_runs = 0;  // 0 without --bench.
  double median_ms = 0;
  double min_ms = 0;
  double max_ms = 0;

  size_t data_sets = 0;  // 0 without --check.
  std::vector<std::string> mismatches;

  std::optional<Comparison> comparison;
};

std::string run_json(const RunReport& report);

// In the Trace Event format, which Perfetto and chrome://tracing open.
std::string chrome_trace(const std::vector<KernelReport>& kernels);

}  // namespace npurt
