// What lets a convolution give a sequence the same bits however long its padding is, and whatever that holds.
// An image with one open size, or with only one axis, is taken for a sequence along that axis.
#pragma once

#include <optional>

#include "backends/cpu/kernels.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

// Whether the window is padded by half its reach at each end.
bool is_centred(const WindowDims& window, size_t axis);

// The sizes by which to choose a convolution's method, in which an open length is a nominal one.
struct JudgedSizes {
  Shape input;
  Shape output;
  bool is_open_sequence = false;
};

// Empty where only the direct sum will do. Winograd's rounding mixes neighbouring positions, and behind a
// sequence there may be masked tokens. A model must clear those for a centred kernel, but need not for one
// that is causal, not padded, or cut short afterwards.
std::optional<JudgedSizes> judged_sizes(const PreparedStep& step, const Shape& input, const Shape& output);

}  // namespace npurt::cpu
