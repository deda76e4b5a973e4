#include "backends/cpu/gemm/int8_output.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {

Int8Output::Parameter::Parameter(const PreparedStep& step, const BindContext& context, int index) {
  if (step.node().input(index) == kNoValue) return;
  input = step.input(index, context);
  dtype = step.plan.graph.dtype(step.node().inputs[index]);
  stride = element_count(step.base_sizes(step.node().inputs[index], context)) == 1 ? 0 : 1;
}

// An input of the other kind than T counts as absent.
template <typename T>
void Int8Output::Parameter::read(std::byte* const* buffers, int64_t first, int64_t count, T absent,
                                 T* numbers) const {
  const auto copy = [&](const auto* from) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = from[(first + i) * stride];
  };
  if (input.buffer == kNoValue || (dtype == DType::kF32) != std::is_same_v<T, float>) {
    count == kBlock ? std::fill_n(numbers, kBlock, absent) : std::fill_n(numbers, count, absent);
  } else if (dtype == DType::kI8) {
    copy(input.data<int8_t>(buffers));
  } else if (dtype == DType::kU8) {
    copy(input.data<uint8_t>(buffers));
  } else if (stride == 1 && count == kBlock) {
    std::memcpy(numbers, input.data<T>(buffers) + first, kBlock * sizeof(T));
  } else {
    copy(input.data<T>(buffers));
  }
}

Int8Output::Int8Output(const PreparedStep& step, const BindContext& context, Epilogue::Geometry geometry,
                       int64_t columns)
    : columns_(columns),
      is_scaled_(step.plan.graph.dtype(step.node().outputs[0]) == DType::kF32),
      bias_(step, context, quantized::kBias),
      scale_(step, context, quantized::kBScale),
      zero_point_(step, context, quantized::kAZeroPoint),
      weight_zero_point_(step, context, quantized::kBZeroPoint),
      epilogue_(*step.schedule, context.symbols, geometry) {}

int32_t Int8Output::a_zero_point(std::byte* const* buffers) const {
  int32_t zero = 0;
  zero_point_.read(buffers, 0, 1, 0, &zero);
  return zero;
}

void Int8Output::read(std::byte* const* buffers, int64_t panel, PanelParameters& parameters) const {
  const int64_t first = panel * kBlock;
  const int64_t count = std::min(kBlock, columns_ - first);
  if (count < kBlock) parameters = {};
  bias_.read(buffers, first, count, 0, parameters.starts.data());
  weight_zero_point_.read(buffers, first, count, 0, parameters.zero_points.data());
  scale_.read(buffers, first, count, 1.0F, parameters.scales.data());
  bias_.read(buffers, first, count, 0.0F, parameters.biases.data());
}

void Int8Output::finish(const Epilogue::Region& region, int64_t panel, const int32_t* sums,
                        const PanelParameters& parameters, std::byte* const* buffers, std::byte* scratch,
                        const float* row_scales) const {
  epilogue_.finish_sums(region,
                        {sums, is_scaled_ ? parameters.scales.data() : nullptr,
                         bias_.dtype == DType::kF32 ? parameters.biases.data() : nullptr, row_scales},
                        buffers, scratch, panel);
}

}  // namespace npurt::cpu
