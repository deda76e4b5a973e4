// What a plan's steps are, for people and tools.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace npurt {

struct KernelReport {
  std::string kernel;  // "conv", "matmul", "vector", "convert", "reference", ...
  std::vector<std::string> ops;
  std::string pattern;               // Those of the ops that are no views, with spaces between.
  std::vector<std::string> nodes;    // The source model's names.
  std::vector<std::string> outputs;  // Each as "name: dtype [sizes] format".
  std::string bytecode;              // Disassembled, a line for each instruction; may be empty.
  std::string reason;  // Why a conversion is there, or why the op stayed out of its neighbours' kernels.
  std::string device;  // Where it runs; for a transfer, where the data goes.
  bool is_fallback = false;
  bool is_reference = false;
  bool is_conversion = false;
  bool at_bind = false;  // It depends on sizes alone, so it runs when they change and not in each run.
  int launch = 0;        // Kernels with the same number share a launch.

  // Only in a profile. A shared launch's time is divided evenly among its kernels.
  int plan = 0;  // With `step`, it is the same for each trip of a Loop that takes that plan.
  size_t step = 0;
  double start_us = 0;
  double duration_us = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  std::string micro_kernel;  // Of a product on the CPU, such as "int8_avx2"; else empty.
};

struct PlanReport {
  std::vector<KernelReport> kernels;
  std::vector<std::string> guards;
  // Why the plan ends early or is missing, where the rest depends on the inputs; else empty.
  std::string deferred;
};

struct Placement {
  std::string node;
  std::string op;
  std::string device;
  std::string reason;  // Why that is not the model's device; else empty.
  bool is_fallback = false;
};

class Model;

// The plan that was made at load, on symbolic sizes.
PlanReport report_plan(const Model& model);
// That plan's ops, but for those that only move or rename data.
std::vector<Placement> report_placements(const Model& model);

}  // namespace npurt
