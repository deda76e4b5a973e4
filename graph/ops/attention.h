// What Attention's reference and its kernels must agree on.
#pragma once

#include <cstdint>

#include "graph/attributes.h"

namespace npurt {

// How many keys query 0 may see; each later query sees one more. It may lie outside [0, keys].
inline int64_t keys_seen_first(const Attributes& attributes, int64_t queries, int64_t keys) {
  if (attributes.integer("causal") == 0) return keys;
  return attributes.integer("causal_offset") + 1 +
         (attributes.integer("causal_from_end") != 0 ? keys - queries : 0);
}

}  // namespace npurt
