// Products with int8 weights. The left operand is bytes, or floats that are first quantized row by row.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/gemm/int8_gemm.h"
#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/gemm/simd/row_quantizer.h"
#include "backends/cpu/work_sharing.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {
namespace {

// With fewer, preparing the weights of each segment costs more than it saves.
constexpr int64_t kLeastRowsForSegments = 8;

// `a` is dense, with rows of whole words.
Int8GemmShape matmul_shape(Shape result, Shape a, Shape b) {
  const size_t rank = std::max<size_t>(result.size(), 2);
  for (Shape* sizes : {&result, &a, &b}) sizes->insert(sizes->begin(), rank - sizes->size(), 1);
  Int8GemmShape shape{.rows = result[rank - 2], .channels = a.back(), .columns = result.back()};
  a.back() = ceil_div(a.back(), kStepDepth);
  shape.a_steps.resize(a.back());
  std::iota(shape.a_steps.begin(), shape.a_steps.end(), 0);
  const Shape a_strides = dense_strides(a);
  for (size_t axis = 0; axis + 1 < rank; ++axis)
    shape.a_rows.push(result[axis], a[axis] == 1 ? 0 : a_strides[axis]);

  // The inner batch axes that share one b fold into the rows.
  size_t batch_axes = rank - 2;
  for (; batch_axes > 0 && b[batch_axes - 1] == 1; --batch_axes) shape.rows *= result[batch_axes - 1];
  b[rank - 2] = 1;
  b.back() = ceil_div(b.back(), kBlock);
  const Shape b_strides = dense_strides(b);
  for (size_t axis = 0; axis < batch_axes; ++axis) {
    shape.items *= result[axis];
    shape.b_items.push(result[axis], b[axis] == 1 ? 0 : b_strides[axis]);
  }
  return shape;
}

class BoundInt8MatMul : public BoundKernel {
 public:
  BoundInt8MatMul(const PreparedStep& step, const BindContext& context)
      : a_(step.input(0, context)),
        a_scales_(step.input(quantized::kAScale, context)),
        rotation_factors_(step.input(quantized::kRotationFactors, context)),
        dtype_(step.plan.graph.dtype(step.node().inputs[0])),
        depth_(a_.sizes.back()),
        row_bytes_(round_up(depth_, kStepDepth)),
        rows_(element_count(a_.sizes) / depth_),
        quantizer_(row_quantizer(step.isa)),
        kernels_(int8_panel_kernels(step.isa)),
        gemm_(step, context,
              matmul_shape(step.base_sizes(step.node().outputs[0], context), a_.sizes,
                           step.base_sizes(step.node().inputs[1], context)),
              dtype_ == DType::kF32 ? DType::kI8 : dtype_, dtype_ == DType::kF32) {
    flops = gemm_.flops();
    micro_kernel = int8_micro_kernel(step.isa).name;
    scratch_bytes = gemm_.scratch_bytes();
    if (rotation_factors_.buffer != kNoValue)
      scratch_bytes = std::max(scratch_bytes, round_up(byte_size(DType::kF32, depth_), kAlignment));
    if (dtype_ == DType::kF32 || needs_flip(dtype_) || depth_ != row_bytes_)
      workspace_bytes = scale_bytes() + square_bytes() + checked_mul(rows_, row_bytes_);
  }

  void run(const RunContext& context) override {
    Int8Gemm::Left left =
        workspace_bytes == 0 ? Int8Gemm::Left{a_.data<uint8_t>(context.buffers)} : prepare(context);
    if (const float* scales = a_scales_.data(context.buffers);
        scales != nullptr && element_count(a_scales_.sizes) == 1) {
      left.scale = *scales;
    } else if (scales != nullptr) {
      left.row_scales = scales;
    }
    gemm_.run(left, context);
  }

 private:
  int64_t scale_bytes() const {
    return dtype_ == DType::kF32 ? round_up(byte_size(DType::kF32, rows_), kAlignment) : 0;
  }

  int64_t square_bytes() const {
    if (gemm_.segments() == nullptr || rows_ < kLeastRowsForSegments) return 0;
    return round_up(byte_size(DType::kU16, first_square(rows_) + kSegmentPadding), kAlignment);
  }

  int64_t first_square(int64_t row) const {
    return checked_mul(row, row_bytes_ / kStepDepth) / kSegmentSteps;
  }

  // The bytes that fill a row's last word meet weights of zero.
  Int8Gemm::Left prepare(const RunContext& context) const {
    auto* scales = reinterpret_cast<float*>(context.workspace);
    auto* squares =
        square_bytes() == 0 ? nullptr : reinterpret_cast<uint16_t*>(context.workspace + scale_bytes());
    auto* bytes = reinterpret_cast<uint8_t*>(context.workspace + scale_bytes() + square_bytes());
    const float* factors = rotation_factors_.data(context.buffers);
    share(context, rows_, Workload::mapped(rows_ * depth_), [&](int64_t row, std::byte* scratch) {
      uint8_t* to = bytes + row * row_bytes_;
      if (dtype_ == DType::kF32) {
        const float* floats = a_.data(context.buffers) + row * depth_;
        if (factors != nullptr) {
          quantizer_.rotate(floats, factors, depth_, reinterpret_cast<float*>(scratch));
          floats = reinterpret_cast<const float*>(scratch);
        }
        quantizer_.by_groups(floats, depth_, depth_, needs_flip(DType::kI8) ? 0x80 : 0, to, scales + row,
                             nullptr);
        if (squares != nullptr) {
          std::fill(to + depth_, to + row_bytes_, 0x80);
          gemm_.segments()->measure_row(to, row_bytes_ / kStepDepth / kSegmentSteps,
                                        squares + first_square(row));
        }
      } else if (const uint8_t* from = a_.data<uint8_t>(context.buffers) + row * depth_; needs_flip(dtype_)) {
        kernels_.flip(from, depth_, to);
      } else {
        std::memcpy(to, from, depth_);
      }
    });
    return {.a = bytes, .row_scales = dtype_ == DType::kF32 ? scales : nullptr, .squares = squares};
  }

  BoundInput a_;
  BoundInput a_scales_;
  BoundInput rotation_factors_;
  DType dtype_;
  int64_t depth_;
  int64_t row_bytes_;
  int64_t rows_;
  RowQuantizer quantizer_;
  Int8PanelKernels kernels_;
  Int8Gemm gemm_;
};

// Int32 sums, and others of int8 weights without groups along the depth.
bool takes_int8_matmul(const Graph& graph, const Node& node) {
  using namespace quantized;
  if (has_int32_sums(node)) return true;
  const auto is = [&](int input, DType dtype) {
    return node.input(input) == kNoValue || graph.dtype(node.inputs[input]) == dtype;
  };
  const auto& groups = node.parameters.as<ScaleGroups>();
  const auto spans_depth = [](const Dim& depth, const Dim& across) {
    return depth == 0 && (across == 0 || across == 1);
  };
  const Dim& depth = graph.dims(node.inputs[kB])[0];
  if (!is(kB, DType::kI8) || !is(kBZeroPoint, DType::kI8) || !is(kBScale, DType::kF32) ||
      !spans_depth(groups.b.rows, groups.b.columns) || !depth.is_constant() ||
      depth.constant() > integer::kMaxSafeDepth)
    return false;
  const DType dtype = graph.dtype(node.inputs[kA]);
  if (node.attributes.text("activations") == "per_token") return dtype == DType::kF32;
  // Scales for each item but not for each row are left to the reference.
  const auto count = [&](int input) {
    return node.input(input) == kNoValue ? 1 : product(graph.dims(node.inputs[input]));
  };
  return (dtype == DType::kI8 || dtype == DType::kU8) && is(kAZeroPoint, dtype) && count(kAZeroPoint) == 1 &&
         is(kAScale, DType::kF32) && spans_depth(groups.a.columns, groups.a.rows) &&
         (count(kAScale) == 1 || count(kAScale) * depth == count(kA));
}

}  // namespace

extern constexpr TunedKernel kInt8MatMulKernel{
    .traits = {.name = "int8_matmul", .epilogue = true, .weight_layout = quantized_panels},
    .takes = takes_int8_matmul,
    .bind = bind_as<BoundInt8MatMul>};

}  // namespace npurt::cpu
