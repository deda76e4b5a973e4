// Reads the lines along a node's axis as rows of keys. Lines are counted in row-major order.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/select/simd/keys.h"
#include "graph/ops/iteration.h"

namespace npurt::cpu {

inline bool input_has_keys(const Graph& graph, const Node& node) {
  return has_keys(graph.dtype(node.inputs[0]));
}

// Binds Kernel<Key> for the keys of input 0.
template <template <typename> class Kernel>
Bound bind_by_key(const PreparedStep& step, const BindContext& context) {
  return step.plan.graph.dtype(step.node().inputs[0]) == DType::kI64
             ? bind_as<Kernel<int64_t>>(step, context)
             : bind_as<Kernel<int32_t>>(step, context);
}

template <typename Key>
struct KeyLines {
  KeyLines(const PreparedStep& step, const BindContext& context, KeyOrder order)
      : input(step.input(0, context)),
        around(input.sizes, step.node().axis()),
        element_bytes(byte_size(step.plan.graph.dtype(step.node().inputs[0]), 1)),
        kernels(key_kernels<Key>(step.isa, step.plan.graph.dtype(step.node().inputs[0]))),
        order(order) {}

  int64_t count() const { return around.outer * around.inner; }

  const std::byte* element(std::byte* const* buffers, int64_t line, int64_t position) const {
    const int64_t at = around.inner == 1 ? line * around.size + position
                                         : around.at(line / around.inner, position, line % around.inner);
    return buffers[input.buffer] + (input.offset + at) * element_bytes;
  }

  // Reads whole lines, or part of a single one. `staging` has room for as many keys as `keys`.
  void read(std::byte* const* buffers, int64_t first_line, int64_t lines, int64_t start, int64_t length,
            Key* staging, Key* keys) const {
    if (around.inner == 1)
      return kernels.load(element(buffers, first_line, start), lines * length, order, keys);
    auto* rows = reinterpret_cast<std::byte*>(staging);
    for (int64_t done = 0; done < lines;) {
      const int64_t line = first_line + done;
      const int64_t adjacent = std::min(lines - done, around.inner - line % around.inner);
      copy_tile(element_bytes, adjacent, length, {element(buffers, line, start), 1, around.inner},
                {rows + done * length * element_bytes, length, 1});
      done += adjacent;
    }
    kernels.load(rows, lines * length, order, keys);
  }

  BoundInput input;
  AroundAxis around;
  int64_t element_bytes;
  KeyKernels<Key> kernels;
  KeyOrder order;
};

}  // namespace npurt::cpu
