// Attention's keys or values, in the dtype that stores them, with any scales: see kKeyScalesInput.
#pragma once

#include "backends/cpu/attention/simd/key_rows.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {

struct StoredEntries : BoundInput {
  // `input` is 1 for the keys, and 2 for the values.
  StoredEntries(const PreparedStep& step, int input, const BindContext& context)
      : BoundInput(step.input(input, context)),
        dtype(step.plan.graph.dtype(step.node().inputs[input])),
        element_bytes(byte_size(dtype, 1)),
        kernels(key_row_kernels(dtype, step.isa)),
        scales(step.input(input == 1 ? kKeyScalesInput : kValueScalesInput, context)) {}

  // `head` is one of its own.
  KeyRows rows(std::byte* const* buffers, int64_t item, int64_t head, Range keys) const {
    const int64_t first = offset + item * strides[0] + head * strides[1] + keys.begin * strides[2];
    return {buffers[buffer] + first * element_bytes, strides[2] * element_bytes, keys.size(), sizes[3],
            strides[1] * element_bytes};
  }

  // Gives `out`, with one for each key, or null where there are none.
  const float* copy_scales(std::byte* const* buffers, int64_t item, int64_t head, Range keys,
                           float* out) const {
    if (scales.buffer == kNoValue) return nullptr;
    const float* own = scales.data(buffers) + item * scales.strides[0] + head * scales.strides[1];
    for (int64_t key = keys.begin; key < keys.end; ++key)
      out[key - keys.begin] = own[key * scales.strides[2]];
    return out;
  }

  DType dtype;
  int64_t element_bytes;
  KeyRowKernels kernels;
  BoundInput scales;
};

}  // namespace npurt::cpu
