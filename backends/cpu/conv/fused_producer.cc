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

// Whether an epilogue's only store is dense in the order of the result.
bool stores_in_order(const dvm::Program& program) {
  Dims dense(program.axes.size(), 1);
  for (auto axis = std::ssize(dense) - 1; axis > 0; --axis)
    dense[axis - 1] = dense[axis] * program.axes[axis];
  return std::all_of(program.code.begin(), program.code.end(), [&](const dvm::Instruction& instruction) {
    if (instruction.opcode != dvm::Opcode::kStore) return true;
    const dvm::Address& address = program.addresses[instruction.address];
    return address.offset == 0 && address.strides == dense;
  });
}

}  // namespace

bool is_pointwise(const Node& node) {
  return node.parameters.equals(WindowDims{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}) &&
         node.attributes.integer("group") == 1;
}

bool ProducerLink::is_whole(const Plan& plan, const Step& first, const Step& second) {
  const ValueId input = plan.graph.nodes[second.node].inputs[0];
  return stores_in_order(*first.program) && second.inputs[0].offset == 0 && is_dense(second.inputs[0]) &&
         plan.blocked.contains(input) &&
         plan.base_dims(input) == plan.base_dims(plan.graph.nodes[first.node].outputs[0]);
}

ProducerLink::ProducerLink(const PreparedStep& producer, const Shape& result)
    : reads_(producer.step.reads),
      result_(producer.step.writes[0]),
      table_bytes_(
          round_up(std::ssize(producer.plan.graph.values) * int64_t{sizeof(std::byte*)}, kAlignment)),
      blocks_(ceil_div(result[1], kBlock)),
      plane_floats_(checked_mul(element_count(spatial_sizes(result)), kBlock)) {}

void ProducerLink::begin(std::byte* const* buffers, std::byte* table) const {
  for (const ValueId buffer : reads_) reinterpret_cast<std::byte**>(table)[buffer] = buffers[buffer];
}

std::byte* const* ProducerLink::redirect(std::byte* table, int64_t item, int64_t block, float* plane) const {
  auto** buffers = reinterpret_cast<std::byte**>(table);
  buffers[result_] = reinterpret_cast<std::byte*>(plane - (item * blocks_ + block) * plane_floats_);
  return buffers;
}

// Scratch holds the link's table, the product's scratch, and the piece.
FusedProducer::FusedProducer(const PreparedStep& step, const BindContext& context, bool prefers_pieces)
    : x_(step.input(0, context)),
      w_(step.input(1, context)),
      bias_(step.input(2, context)),
      link_(step, step.base_sizes(step.node().outputs[0], context)) {
  const Shape output = step.base_sizes(step.node().outputs[0], context);
  const int64_t pixels = element_count(spatial_sizes(output));
  const int64_t blocks = ceil_div(output[1], kBlock);
  result_bytes_ = byte_size(DType::kF32, element_count(Shape{output[0], blocks, pixels, kBlock}));
  is_piecewise_ = prefers_pieces || result_bytes_ > kCachedResultBytes;
  epilogue_.emplace(*step.schedule, context.symbols, Epilogue::Geometry{pixels, blocks, true});
  gemm_.emplace(pointwise_shape(step.base_sizes(step.node().inputs[0], context), x_.strides[0],
                                step.is_blocked(0) ? kBlock : 1, output[1]),
                &*epilogue_, step.isa, is_piecewise_ ? 1 : context.threads);
}

int64_t FusedProducer::scratch_bytes(int64_t pixels) const {
  return gemm_->scratch_bytes() +
         (is_piecewise_ ? link_.table_bytes() + byte_size(DType::kF32, pixels * kBlock) : 0);
}

int64_t FusedProducer::workspace_bytes() const {
  return is_piecewise_ ? 0 : link_.table_bytes() + result_bytes_;
}

const float* FusedProducer::compute_whole(const RunContext& context) const {
  auto* result = reinterpret_cast<float*>(context.workspace + link_.table_bytes());
  link_.begin(context.buffers, context.workspace);
  RunContext own = context;
  own.buffers = link_.redirect(context.workspace, 0, 0, result);
  gemm_->run({.a = x_.data(own.buffers), .b = w_.data(own.buffers), .bias = bias_.data(own.buffers)}, own);
  return result;
}

const float* FusedProducer::compute(int64_t image, int64_t block, int64_t first_pixel, int64_t pixels,
                                    std::byte* const* buffers, std::byte* scratch) const {
  std::byte* own = scratch + link_.table_bytes();
  float* plane = reinterpret_cast<float*>(own + gemm_->scratch_bytes()) - first_pixel * kBlock;
  link_.begin(buffers, scratch);
  gemm_->run_strip({.a = x_.data(buffers), .b = w_.data(buffers), .bias = bias_.data(buffers)},
                   {image, first_pixel, pixels, block, 1},
                   {.buffers = link_.redirect(scratch, image, block, plane), .scratch = own});
  return plane;
}

}  // namespace npurt::cpu
