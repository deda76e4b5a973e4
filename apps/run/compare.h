// Compares a run with the reference backend, and finds where the two part.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace npurt {

struct Divergence {
  std::string node;
  std::string op;
  std::string tensor;
  std::string text;  // For people.
};

struct Comparison {
  std::vector<std::string> mismatches;  // A line for each output that differs.
  std::optional<Divergence> first;      // Where there is any.
};

// The run to repeat.
struct ComparedRun {
  const Session& session;  // It has just run.
  ModelOptions options;
  int threads = 0;
  std::span<const Tensor> inputs;
  std::span<const std::byte> state;  // As saved before the run; empty for a new one.
  std::optional<double> tolerance;   // As for difference().
  uint64_t seed = 0;
};

// `oracle` has the same ports as the session's model, and the tensors of the two are matched by name. If an
// output differs, both run again with all those tensors in memory.
Comparison compare_with_reference(const ComparedRun& run, const Graph& oracle);

}  // namespace npurt
