#include "backends/cpu/conv/sequence_bits.h"

#include <algorithm>

namespace npurt::cpu {

bool is_centred(const WindowDims& window, size_t axis) {
  const Dim& before = window.pads_begin[axis];
  return before == window.pads_end[axis] && before * 2 + 1 == window.extent(axis);
}

std::optional<JudgedSizes> judged_sizes(const PreparedStep& step, const Shape& input, const Shape& output) {
  constexpr int64_t kNominalLength = 240;
  const Dims dims = step.plan.base_dims(step.node().inputs[0]);
  const auto is_open = [](const Dim& dim) { return !dim.is_constant(); };
  const bool has_one_axis = dims.size() == 3;
  JudgedSizes sizes{input, output};
  if (!has_one_axis && std::count_if(dims.begin() + 2, dims.end(), is_open) != 1) return sizes;
  const size_t axis =
      has_one_axis ? 0 : std::find_if(dims.begin() + 2, dims.end(), is_open) - dims.begin() - 2;
  const auto& window = step.node().parameters.as<WindowDims>();
  if (!is_centred(window, axis)) return std::nullopt;
  // An open length of 1 has a plan of its own, in which it is fixed.
  sizes.is_open_sequence = is_open(dims[2 + axis]) || dims[2 + axis] == 1;
  if (sizes.is_open_sequence) {
    sizes.output[2 + axis] = kNominalLength;
    sizes.input[2 + axis] = kNominalLength * window.strides[axis].constant();
  }
  return sizes;
}

}  // namespace npurt::cpu
