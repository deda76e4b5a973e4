// Steps that differ from an earlier one in their buffers alone, as a transformer's layers do, share its
// kernel. Such a step is neither prepared nor bound: it runs that kernel on a table that holds its own
// buffers.
#pragma once

#include <utility>
#include <vector>

#include "fusion/plan.h"

namespace npurt {

// All that a kernel may learn of a step, but for its node's attributes and parameters. Buffers are numbered
// as they first appear.
struct StepSignature {
  Shape numbers;
  Dims open_sizes;
  std::vector<ValueId> buffers;
};
StepSignature signature_of(const Plan& plan, const Step& step);

struct SharedKernel {
  int original = -1;                                 // None where the step is the first of its kind.
  std::vector<std::pair<ValueId, ValueId>> buffers;  // The original's, and this step's in its place.
};

// For each step. Steps in a shared launch keep their own kernels, because a session has only one table for
// rebinding buffers.
std::vector<SharedKernel> find_shared_kernels(const Plan& plan);

}  // namespace npurt
