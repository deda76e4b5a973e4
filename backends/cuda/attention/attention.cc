// Attention: cuDNN's for long sequences, else a prebuilt kernel.
//
// cuDNN compiles a kernel for each shape, which only long sequences repay, and its attention operation takes
// no mask.
#include <algorithm>
#include <array>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "graph/op_def.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cuda {
namespace {

constexpr int64_t kLongSequence = 1024;

enum Address { kQueries, kKeys, kValues, kResult, kScale, kAddresses };
using Operands = std::array<Operand, 4>;

bool has_aligned_rows(const Operand& operand, DType dtype) {
  const Place& place = operand.place;
  return place.dtype == dtype && place.strides[3] == 1 &&
         (place.offset | place.strides[0] | place.strides[1] | place.strides[2]) % 8 == 0;
}

AttentionProblem::Matrices matrices_of(const Operand& operand, int64_t heads) {
  AttentionProblem::Matrices matrices{.type = simt::type_of(operand.place.dtype)};
  const size_t rank = operand.sizes.size();
  std::ranges::copy(operand.place.strides, matrices.strides + 4 - rank);
  matrices.sharing = static_cast<int>(rank < 3 ? heads : heads / operand.sizes[rank - 3]);
  return matrices;
}

#if CUDNN_VERSION >= 91300
std::shared_ptr<DnnPlan> plan_attention(const DnnHandle& handle, const Operands& operands) {
  constexpr std::array kNames{CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
                              CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC};
  DnnObject operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  for (int64_t number = kQueries; number <= kResult; ++number) {
    const Operand& operand = operands[number];
    Shape strides = operand.place.strides;
    std::ranges::replace(strides, 0, element_count(operand.sizes));
    operation.link(kNames[number], DnnTensor{number, operand.place.dtype, operand.sizes, strides}.describe());
  }
  const Shape ones(4, 1);
  operation
      .link(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
            DnnTensor{kScale, DType::kF32, ones, ones, DnnTensor::Kind::kByValue}.describe())
      .finalize();
  return DnnPlan::make(handle, {&operation, 1}, {.allows_tensor_cores = true, .allows_compiling = true});
}
#else
std::shared_ptr<DnnPlan> plan_attention(const DnnHandle& /*handle*/, const Operands& /*operands*/) {
  return nullptr;
}
#endif

// Nothing is masked or broadcast.
bool suits_cudnn(const Node& node, const Operands& operands) {
  const Shape& result = operands[kResult].sizes;
  const Shape& keys = operands[kKeys].sizes;
  const auto is_whole = [&](const Operand& operand) {
    return operand.sizes[0] == result[0] &&
           std::ranges::equal(operand.sizes, operand.place.strides,
                              [](int64_t size, int64_t stride) { return size == 1 || stride > 0; });
  };
  return std::min(result[2], keys[2]) >= kLongSequence && node.input(3) == kNoValue &&
         node.attributes.integer("causal") == 0 && node.attributes.integer("zero_empty_rows") == 0 &&
         node.attributes.real("scale") > 0 && operands[kQueries].sizes == result &&
         operands[kValues].sizes == keys && std::ranges::all_of(operands, is_whole) &&
         cudnn_version() >= 91300;
}

bool add_library_kernel(StepLaunches& step, const Operands& operands) {
  Shape key{1, static_cast<int64_t>(operands[kResult].place.dtype)};
  for (const Operand& operand : operands) {
    key.insert(key.end(), operand.sizes.begin(), operand.sizes.end());
    key.insert(key.end(), operand.place.strides.begin(), operand.place.strides.end());
  }
  CudaQueue& queue = step.queue();
  const std::shared_ptr<DnnPlan> plan =
      queue.dnn_plans.find(key, [&] { return plan_attention(queue.dnn(), operands); });
  if (!plan) return false;
  step.add([=, scratch = step.reserve(plan->workspace_bytes()),
            scale = static_cast<float>(step.node().attributes.real("scale"))](const RunContext& context,
                                                                              CudaQueue&) mutable {
    std::array<void*, kAddresses> addresses{};
    std::ranges::transform(operands, addresses.begin(),
                           [&](const Operand& operand) { return operand.place.start(context); });
    addresses[kScale] = &scale;
    plan->run(addresses, scratch.start(context));
  });
  return true;
}

void add_own_kernel(StepLaunches& step, const Operands& operands, bool on_tensor_cores) {
  const Attributes& attributes = step.node().attributes;
  const Shape& result = operands[kResult].sizes;
  const auto keys = static_cast<int>(operands[kValues].sizes[2]);
  std::optional<Operand> mask;
  if (step.node().input(3) != kNoValue) mask = step.input(3);
  AttentionProblem problem{.q = matrices_of(operands[kQueries], result[1]),
                           .k = matrices_of(operands[kKeys], result[1]),
                           .v = matrices_of(operands[kValues], result[1]),
                           .mask = mask ? matrices_of(*mask, result[1]) : AttentionProblem::Matrices{},
                           .result = matrices_of(operands[kResult], result[1]),
                           .batch = static_cast<int>(result[0]),
                           .heads = static_cast<int>(result[1]),
                           .queries = static_cast<int>(result[2]),
                           .keys = keys,
                           .depth = static_cast<int>(operands[kQueries].sizes[3]),
                           .value_depth = static_cast<int>(result[3]),
                           .scale = static_cast<float>(attributes.real("scale")),
                           .last_key = keys_seen_first(attributes, result[2], keys) - 1,
                           .zero_empty_rows = attributes.integer("zero_empty_rows") != 0,
                           .keep_nan = attributes.integer("keep_nan") != 0,
                           .mask_selects = attributes.integer("mask_selects") != 0};
  step.add([=](const RunContext& context, CudaQueue& queue) mutable {
    problem.q.data = as_chars(operands[kQueries].place.start(context));
    problem.k.data = as_chars(operands[kKeys].place.start(context));
    problem.v.data = as_chars(operands[kValues].place.start(context));
    problem.result.data = as_chars(operands[kResult].place.start(context));
    if (mask) problem.mask.data = as_chars(mask->place.start(context));
    check((on_tensor_cores ? attend_on_tensor_cores : attend)(problem, queue.stream()), "launch attention");
  });
}

void bind_attention(StepLaunches& step) {
  const DType dtype = step.product_dtype();
  const Shape result = step.result_sizes();
  Operands operands{step.input(kQueries), step.input(kKeys), step.input(kValues)};
  const int64_t depth = operands[kQueries].sizes[3];
  const int64_t keys = operands[kValues].sizes[2];
  const int64_t rows = element_count(result) / result[3];
  if (std::max({rows, keys, depth, result[3] * 256}) > INT32_MAX / 2)
    fail(ErrorCode::kUnsupported, "{}: {} is too large for the device; use a smaller batch",
         node_label(step.node()), shape_text(result));
  step.flops = 2 * rows * keys * (depth + result[3]);

  const bool has_tensor_core_sizes = dtype != DType::kF32 && (depth | result[3]) % 8 == 0 &&
                                     std::max(depth, result[3]) <= kMaxTensorCoreDepth;
  for (const int input : {kQueries, kKeys, kValues}) {
    if (has_tensor_core_sizes && !has_aligned_rows(operands[input], dtype))
      operands[input] = step.add_dense_copy(operands[input], dtype);
  }
  step.add_with_epilogue({.dtype = dtype, .strided = true}, [&](const simt::SplitEpilogue& split) {
    operands[kResult] = split.target;
    const bool on_tensor_cores = has_tensor_core_sizes && has_aligned_rows(split.target, dtype);
    if (!on_tensor_cores || !suits_cudnn(step.node(), operands) || !add_library_kernel(step, operands))
      add_own_kernel(step, operands, on_tensor_cores);
    return true;
  });
}

constexpr OpKernel kKernels[]{
    {"Attention", unless_floats, on_strides("attention", 3), bind_attention},
};

}  // namespace

OpKernels attention_kernels() { return kKernels; }

}  // namespace npurt::cuda
