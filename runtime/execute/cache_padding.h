// Runs a decoder's token on a past of its caches' capacity, so that one binding serves token after token.
// fusion/segments/cache_lengths.h tells how a plan hides the padding.
#pragma once

#include <vector>

#include "runtime/execute/frame.h"

namespace npurt {

// For a variant that was planned for slots, whose caller pads the masks.
void check_slot_masks(const Variant& variant, Frame& frame);

class CachePadding {
 public:
  // For a variant that has cache lengths, and inputs in `frame` that gave `symbols`. Pads those symbols and
  // the masks, and gives the frame the tensor of paddings. Returns the padding, which is 0 unless it
  // `may_pad` and each mask's elements are equal.
  int64_t apply(const Variant& variant, Frame& frame, Shape& symbols, bool may_pad);

 private:
  int64_t choose(const Variant& variant, const Shape& symbols);
  void pad_mask(size_t number, const Dims& dims, const Shape& symbols, Tensor& mask);

  Shape trial_;
  Shape paddings_;
  std::vector<AlignedBuffer> masks_;
};

}  // namespace npurt
