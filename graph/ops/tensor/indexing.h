// What the reference and the kernels of the gathers share.
#pragma once

#include <cstdint>

#include "graph/attributes.h"

namespace npurt {

// Whether a negative index counts from the end of its axis. With Gather's `non_negative` it is an error.
inline bool wraps_negative_indices(const Attributes& attributes) {
  return attributes.find("non_negative") == nullptr || attributes.integer("non_negative") == 0;
}

}  // namespace npurt
