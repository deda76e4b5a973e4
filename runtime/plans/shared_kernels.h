// Steps that differ from an earlier one in their buffers alone, as a transformer's layers do, share its
// kernel. Such a step is neither prepared nor bound: it runs that kernel on a table that holds its own
// buffers.
#pragma once

#include <utility>
#include <vector>

#include "fusion/plan.h"

namespace npurt {

struct SharedKernel {
  int original = -1;                                 // None where the step is the first of its kind.
  std::vector<std::pair<ValueId, ValueId>> buffers;  // The original's, and this step's in its place.
};

// For each step. Steps in a shared launch keep their own kernels, because a session has only one table for
// rebinding buffers.
std::vector<SharedKernel> find_shared_kernels(const Plan& plan);

}  // namespace npurt
