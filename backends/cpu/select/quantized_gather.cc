// QuantGather: columns of a table in panels, widened and scaled.
#include <algorithm>
#include <array>

#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/select/indices.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "formats/element.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {
namespace {

class BoundQuantizedGather : public BoundKernel {
 public:
  BoundQuantizedGather(const PreparedStep& step, const BindContext& context)
      : table_(step, context),
        indices_(step, quantized::kIndices, context, {table_.columns}),
        output_(step.node().outputs[0]),
        bits_(dtype_bits(table_.dtype)),
        run_length_(step.input(quantized::kB, context).sizes.size() == 4 ? 32 / bits_ : 1),
        widen_(widen_numbers(step.isa)) {
    for (int code = 0; bits_ <= 8 && code < 1 << bits_; ++code) {
      const auto byte = static_cast<std::byte>(code);
      levels_[code] = static_cast<float>(load_double(table_.dtype, &byte, 0));
    }
  }

  void run(const RunContext& context) override {
    auto* out = reinterpret_cast<float*>(context.buffers[output_]);
    const Workload work = Workload::mapped(indices_.count() * table_.depth);
    share_ranges(context, indices_.count(), work, [&](Range range, std::byte* /*scratch*/) {
      indices_.for_each(context.buffers, range.begin, range.size(), 0, [&](int64_t i, int64_t column) {
        gather(context.buffers, column, out + (range.begin + i) * table_.depth);
      });
    });
  }

 private:
  void gather(std::byte* const* buffers, int64_t column, float* out) const {
    const std::byte* panel = table_.values(buffers, column / kBlock);
    const int64_t lane = column % kBlock;
    if (table_.blocks) return load_column(*table_.blocks, panel, lane, table_.depth, out);
    if (bits_ == 32) {
      for (int64_t k = 0; k < table_.depth; ++k)
        out[k] = reinterpret_cast<const float*>(panel)[k * kBlock + lane];
      return;
    }
    bits_ == 16 ? read_halves(panel, lane, out) : read_codes(panel, lane, out);
    for (int64_t first = 0; first < table_.depth; first += table_.group) {
      const float scale = table_.scales.at(buffers, first / table_.group, column);
      const float zero_point = table_.zero_points.at(buffers, first / table_.group, column);
      for (int64_t k = first, end = std::min(first + table_.group, table_.depth); k < end; ++k)
        out[k] = (out[k] - zero_point) * scale;
    }
  }

  void read_halves(const std::byte* panel, int64_t lane, float* out) const {
    std::array<uint16_t, kBlock> halves{};
    std::array<float, kBlock> floats{};
    for (int64_t first = 0; first < table_.depth; first += kBlock) {
      const int64_t count = std::min(kBlock, table_.depth - first);
      for (int64_t k = 0; k < count; ++k)
        halves[k] = reinterpret_cast<const uint16_t*>(panel)[(first + k) * kBlock + lane];
      widen_(table_.dtype, reinterpret_cast<const std::byte*>(halves.data()), kBlock, 0, floats.data());
      std::copy_n(floats.begin(), count, out + first);
    }
  }

  void read_codes(const std::byte* panel, int64_t lane, float* out) const {
    const int64_t run_bytes = run_length_ * bits_ / 8;
    const auto* run = reinterpret_cast<const uint8_t*>(panel) + lane * run_bytes;
    for (int64_t first = 0; first < table_.depth; first += run_length_, run += kBlock * run_bytes) {
      for (int64_t k = 0, count = std::min(run_length_, table_.depth - first); k < count; ++k)
        out[first + k] = levels_[bits_ == 8 ? run[k] : run[k / 2] >> k % 2 * 4 & 15];
    }
  }

  QuantizedWeights table_;
  Indices indices_;
  ValueId output_;
  int bits_;
  int64_t run_length_;  // The depths of a column that lie together.
  WidenNumbers widen_;
  std::array<float, 256> levels_{};
};

// A table of float32 lies as MatMul's weights do, so that the two can be one.
bool is_float_table(const Node& node, DType dtype) { return dtype == DType::kF32 && node.inputs.size() == 2; }

std::optional<WeightLayout> table_layout(const Node& node, size_t input, DType dtype, int rank) {
  return (is_float_table(node, dtype) ? matrices_in_fractal_nz : quantized_panels)(node, input, dtype, rank);
}

bool takes_quantized_gather(const Graph& graph, const Node& node) {
  const ValueId table = node.inputs[quantized::kB];
  return is_float_table(node, graph.dtype(table)) ? constant_shape(graph.dims(table)).has_value()
                                                  : QuantizedWeights::takes(graph, node);
}

}  // namespace

extern constexpr TunedKernel kQuantizedGatherKernel{
    .traits = {.name = "scaled_gather", .weight_layout = table_layout},
    .takes = takes_quantized_gather,
    .bind = bind_as<BoundQuantizedGather>};

}  // namespace npurt::cpu
