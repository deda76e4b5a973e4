// What Attention's reference and its kernels must agree on.
#pragma once

#include <cstdint>
#include <limits>

#include "graph/attributes.h"

namespace npurt {

// An input that only plans have: int64 [batch], by how many keys each item falls short. Its own are the first
// among the keys and values, and the last in the mask. Its result is that of those keys alone, to the bit.
inline constexpr int kPaddingInput = 4;
// Two more, which only a tuned kernel gets: float32 [batch, heads, keys, 1], by which it multiplies keys and
// values. Such a kernel may also get those in a narrower dtype than the queries'.
inline constexpr int kKeyScalesInput = 5;
inline constexpr int kValueScalesInput = 6;

// How many keys query 0 may see; each later query sees one more. It may lie outside [0, keys].
inline int64_t keys_seen_first(const Attributes& attributes, int64_t queries, int64_t keys) {
  if (attributes.integer("causal") == 0) return keys;
  return attributes.integer("causal_offset") + 1 +
         (attributes.integer("causal_from_end") != 0 ? keys - queries : 0);
}

// Which rows of the result are zeros, though their softmax is NaN.
class ZeroRows {
 public:
  explicit ZeroRows(const Attributes& attributes)
      : is_on_(attributes.integer("zero_empty_rows") != 0), keeps_nan_(attributes.integer("keep_nan") != 0) {}

  // `sum` is that of the row's weights: 0 where all scores are -inf, and NaN where one is NaN or +inf. The
  // row sees `seen` keys, and its `mask` may be null.
  template <typename Real>
  bool include(Real sum, const Real* mask, int64_t key_stride, int64_t seen) const {
    if (!is_on_ || sum > 0) return false;
    if (sum == 0 || !keeps_nan_) return true;
    for (int64_t key = 0; key < seen; ++key) {
      if (mask == nullptr || mask[key * key_stride] != -std::numeric_limits<Real>::infinity()) return false;
    }
    return true;
  }

 private:
  bool is_on_;
  bool keeps_nan_;
};

}  // namespace npurt
