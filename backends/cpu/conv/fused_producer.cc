#include "backends/cpu/conv/fused_producer.h"

#include <algorithm>

#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

namespace {

// A result up to this size stays in the cache anyway, and measured no faster in pieces.
constexpr int64_t kCachedResultBytes = int64_t{4} << 20;

}  // namespace

// Scratch holds a table of buffers in which the result's points at the piece, the product's scratch, and the
// piece.
FusedProducer::FusedProducer(const PreparedStep& step, const BindContext& context)
    : x_(step.input(0, context)),
      w_(step.input(1, context)),
      bias_(step.input(2, context)),
      result_(step.step.writes[0]),
      buffer_count_(std::ssize(step.plan.graph.values)),
      table_bytes_(round_up(buffer_count_ * int64_t{sizeof(std::byte*)}, kAlignment)) {
  const Shape output = step.base_sizes(step.node().outputs[0], context);
  plane_pixels_ = element_count(spatial_sizes(output));
  blocks_ = ceil_div(output[1], kBlock);
  result_bytes_ = byte_size(DType::kF32, element_count(Shape{output[0], blocks_, plane_pixels_, kBlock}));
  is_piecewise_ = result_bytes_ > kCachedResultBytes;
  epilogue_.emplace(*step.schedule, context.symbols, Epilogue::Geometry{plane_pixels_, blocks_, true});
  gemm_.emplace(pointwise_shape(step.base_sizes(step.node().inputs[0], context), x_.strides[0],
                                step.is_blocked(0) ? kBlock : 1, output[1]),
                &*epilogue_, step.isa, is_piecewise_ ? 1 : context.threads);
}

int64_t FusedProducer::scratch_bytes(int64_t pixels) const {
  return gemm_->scratch_bytes() +
         (is_piecewise_ ? table_bytes_ + byte_size(DType::kF32, pixels * kBlock) : 0);
}

int64_t FusedProducer::workspace_bytes() const { return is_piecewise_ ? 0 : table_bytes_ + result_bytes_; }

const float* FusedProducer::compute_whole(const RunContext& context) const {
  begin(context.buffers, context.workspace);
  auto** buffers = reinterpret_cast<std::byte**>(context.workspace);
  buffers[result_] = context.workspace + table_bytes_;
  RunContext own = context;
  own.buffers = buffers;
  gemm_->run({.a = x_.data(buffers), .b = w_.data(buffers), .bias = bias_.data(buffers)}, own);
  return reinterpret_cast<const float*>(buffers[result_]);
}

void FusedProducer::begin(std::byte* const* buffers, std::byte* scratch) const {
  std::copy_n(buffers, buffer_count_, reinterpret_cast<std::byte**>(scratch));
}

const float* FusedProducer::compute(int64_t image, int64_t block, int64_t first_pixel, int64_t pixels,
                                    std::byte* scratch) const {
  auto** buffers = reinterpret_cast<std::byte**>(scratch);
  float* plane =
      reinterpret_cast<float*>(scratch + table_bytes_ + gemm_->scratch_bytes()) - first_pixel * kBlock;
  buffers[result_] = reinterpret_cast<std::byte*>(plane - (image * blocks_ + block) * plane_pixels_ * kBlock);
  gemm_->run_strip({.a = x_.data(buffers), .b = w_.data(buffers), .bias = bias_.data(buffers)},
                   {image, first_pixel, pixels, block, 1},
                   {.buffers = buffers, .scratch = scratch + table_bytes_});
  return plane;
}

}  // namespace npurt::cpu
