#include "backends/cpu/kernels.h"

#include <algorithm>

namespace npurt::cpu {

bool is_f32(const Graph& graph, const Node& node) {
  return graph.dtype(node.outputs[0]) == DType::kF32 &&
         std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId input) { return input == kNoValue || graph.dtype(input) == DType::kF32; });
}

}  // namespace npurt::cpu
