// What the kernels and the planner must know of the gathers and scatters.
#pragma once

#include <cstdint>

#include "graph/attributes.h"

namespace npurt {

// Whether a negative index counts from the end of its axis. With Gather's `non_negative` it is an error.
inline bool wraps_negative_indices(const Attributes& attributes) {
  return attributes.find("non_negative") == nullptr || attributes.integer("non_negative") == 0;
}

struct OpDef;

// Whether the op's output is its input 0 with some elements changed. The two may then share their memory.
bool is_scatter(const OpDef& op);

}  // namespace npurt
