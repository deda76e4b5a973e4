// Attention: keys split over blocks for a few queries, cuDNN's for long sequences, and else tiles of queries.
//
// cuDNN compiles a kernel for each shape, which only long sequences repay, and its attention operation takes
// no mask.
#include <algorithm>
#include <array>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "backends/simt/walk.h"
#include "base/checked.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cuda {
namespace {

constexpr int64_t kLongSequence = 1024;
constexpr int64_t kFewQueries = 4;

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

// The problem, and the places that its addresses come from.
class BoundAttention {
 public:
  BoundAttention(const StepLaunches& step, const Operands& operands, bool has_scales) {
    using Problem = AttentionProblem;
    const Attributes& attributes = step.node().attributes;
    const Shape& result = operands[kResult].sizes;
    const auto keys = static_cast<int>(operands[kValues].sizes[2]);
    problem = {.ends_with_keys = attributes.integer("causal_from_end") != 0,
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
    const auto add = [&](Problem::Matrices Problem::*member, const Operand& operand) {
      problem.*member = matrices_of(operand, result[1]);
      places_.emplace_back(member, operand.place);
    };
    add(&Problem::q, operands[kQueries]);
    add(&Problem::k, operands[kKeys]);
    add(&Problem::v, operands[kValues]);
    add(&Problem::result, operands[kResult]);
    if (step.node().input(3) != kNoValue) add(&Problem::mask, step.input(3));
    if (has_scales) add(&Problem::key_scales, step.input(kKeyScalesInput));
    if (has_scales) add(&Problem::value_scales, step.input(kValueScalesInput));
    if (step.node().input(kPaddingInput) != kNoValue) padding_ = step.input(kPaddingInput).place;
  }

  AttentionProblem at(const RunContext& context) const {
    AttentionProblem found = problem;
    for (const auto& [member, place] : places_) (found.*member).data = as_chars(place.start(context));
    found.padding = reinterpret_cast<const Long*>(start_of(padding_, context));
    return found;
  }

  AttentionProblem problem;

 private:
  std::vector<std::pair<AttentionProblem::Matrices AttentionProblem::*, Place>> places_;
  std::optional<Place> padding_;
};

bool can_split_keys(const Operands& operands) {
  const Operand& keys = operands[kKeys];
  const Operand& values = operands[kValues];
  return has_aligned_rows(keys, values.place.dtype) && has_aligned_rows(values, keys.place.dtype) &&
         keys.sizes[1] == values.sizes[1] && (keys.sizes[3] | values.sizes[3]) % 8 == 0 &&
         std::max(keys.sizes[3], values.sizes[3]) <= KeySplit::kMaxDepth;
}

void add_split_keys(StepLaunches& step, const BoundAttention& bound) {
  const AttentionProblem& problem = bound.problem;
  const bool on_tensor_cores = problem.k.type == simt::type_of(step.product_dtype()) &&
                               problem.k.type != simt::Type::kWord && problem.q.type == problem.k.type &&
                               problem.depth == problem.value_depth && problem.depth <= kMaxTensorCoreDepth;
  KeySplit split{.heads = problem.k.sharing == 1 ? 1 : KeySplit::kMostHeads,
                 .counters = step.queue().counters(),
                 .value_depth = simt::make_divisor(problem.value_depth)};
  if (on_tensor_cores) split.heads = std::min(problem.k.sharing, KeySplit::kMostTensorCoreHeads);
  split.groups =
      static_cast<int>(int64_t{problem.batch} * problem.queries * (problem.heads / problem.k.sharing) *
                       ceil_div(problem.k.sharing, split.heads));
  // Two blocks fit on a multiprocessor. Where one to each would do, a second round of merging costs more.
  const int multiprocessors = step.queue().multiprocessors();
  int room = std::min(2 * multiprocessors, CudaQueue::kCounters) / split.groups;
  if (room <= 3 * KeySplit::kMergedAtOnce) room = std::min(room, KeySplit::kMergedAtOnce);
  split.splits =
      std::clamp(static_cast<int>(ceil_div(problem.keys, KeySplit::kLeastKeys)), 1, std::max(room, 1));
  const int64_t records = split.splits > 1 ? int64_t{split.groups} * split.splits * split.heads : 0;
  step.add([=, place = step.workspace.add(DType::kF32, {records, problem.value_depth + 2}).place](
               const RunContext& context, CudaQueue& queue) mutable {
    split.records = reinterpret_cast<float*>(place.start(context));
    check((on_tensor_cores ? attend_split_keys_on_tensor_cores : attend_split_keys)(bound.at(context), split,
                                                                                    queue.stream()),
          "launch attention");
  });
}

// Keys or values of int8, times their scales.
Operand add_scaled_copy(StepLaunches& step, const Operand& levels, const Operand& scales, DType dtype) {
  using dvm::Opcode;
  Operand copy = step.workspace.add(dtype, levels.sizes);
  simt::BoundProgram program = simt::copy_program(levels.sizes, levels.place, copy.place);
  program.places.push_back(scales.place);
  program.code.back() = {.opcode = Opcode::kCast, .operands = {0, -1, -1}};
  program.code.insert(program.code.end(),
                      {{.opcode = Opcode::kLoad, .address = 2},
                       {.opcode = Opcode::kMul, .operands = {1, 2, -1}},
                       {.opcode = Opcode::kStore, .operands = {3, -1, -1}, .address = 1}});
  step.add(program);
  return copy;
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

  // A padded cache's memory may end before its sizes do, so it is never copied.
  const bool is_padded = step.node().input(kPaddingInput) != kNoValue;
  const bool has_scales = step.node().input(kKeyScalesInput) != kNoValue;
  const bool splits_keys = (result[2] <= kFewQueries || is_padded) && can_split_keys(operands);
  const bool has_tensor_core_sizes = !splits_keys && !is_padded && dtype != DType::kF32 &&
                                     (depth | result[3]) % 8 == 0 &&
                                     std::max(depth, result[3]) <= kMaxTensorCoreDepth;
  if (splits_keys && !has_aligned_rows(operands[kQueries], operands[kQueries].place.dtype))
    operands[kQueries] = step.add_dense_copy(operands[kQueries], DType::kF32);
  for (const int input : {kQueries, kKeys, kValues}) {
    if (!has_tensor_core_sizes || has_aligned_rows(operands[input], dtype)) continue;
    operands[input] =
        has_scales && input != kQueries
            ? add_scaled_copy(step, operands[input], step.input(kKeyScalesInput + input - kKeys), dtype)
            : step.add_dense_copy(operands[input], dtype);
  }
  const simt::Abilities abilities{.dtype = has_tensor_core_sizes ? dtype : DType::kF32,
                                  .strided = true,
                                  .converts = !has_tensor_core_sizes};
  step.add_with_epilogue(abilities, [&](const simt::SplitEpilogue& split) {
    operands[kResult] = split.target;
    const bool on_tensor_cores = has_tensor_core_sizes && has_aligned_rows(split.target, dtype);
    if (on_tensor_cores && suits_cudnn(step.node(), operands) && add_library_kernel(step, operands))
      return true;
    const BoundAttention bound(step, operands, has_scales && !has_tensor_core_sizes);
    if (splits_keys) {
      add_split_keys(step, bound);
      return true;
    }
    step.add([=](const RunContext& context, CudaQueue& queue) {
      check((on_tensor_cores ? attend_on_tensor_cores : attend)(bound.at(context), queue.stream()),
            "launch attention");
    });
    return true;
  });
}

// Keys and values are floats, or both int8 with scales.
Refusal unless_attention(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.outputs[0]);
  if (dtype != DType::kF32) return fmt::format("on {}", dtype_name(dtype));
  const bool has_scales = node.input(kKeyScalesInput) != kNoValue;
  for (const int input : {kKeys, kValues}) {
    const DType stored = graph.dtype(node.inputs[input]);
    const ValueId scales = node.input(kKeyScalesInput + input - kKeys);
    if (has_scales ? stored != DType::kI8 || scales == kNoValue
                   : scales != kNoValue || (stored != dtype && !is_half(stored)))
      return "on mixed dtypes";
  }
  return node.input(3) == kNoValue || graph.dtype(node.inputs[3]) == dtype ? "" : "on mixed dtypes";
}

constexpr OpKernel kKernels[]{{"Attention", unless_attention, on_strides("attention", 3), bind_attention}};

}  // namespace

OpKernels attention_kernels() { return kKernels; }

}  // namespace npurt::cuda
