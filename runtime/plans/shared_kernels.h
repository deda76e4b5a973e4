// Steps that differ from an earlier one in their buffers alone, as a transformer's layers do. Such a twin is
// neither prepared nor bound: it runs the earlier step's kernel on a table that holds its own buffers.
#pragma once

#include <utility>
#include <vector>

#include "fusion/plan.h"

namespace npurt {

struct Twin {
  int original = -1;                                 // None where the step is the first of its kind.
  std::vector<std::pair<ValueId, ValueId>> buffers;  // The original's, and the twin's in its place.
};

// For each step. One that shares its launch is no twin, since a session has a single table for them.
std::vector<Twin> find_twins(const Plan& plan);

}  // namespace npurt
