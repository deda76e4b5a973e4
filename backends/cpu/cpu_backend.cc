#include "backends/cpu/cpu_backend.h"

#include <algorithm>

#include "backends/cpu/attention/rotary.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/int8_kernels.h"
#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/kernels.h"
#include "backends/reference/reference_backend.h"
#include "fusion/dvm/registry.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/built_ops.h"
#include "graph/op_def.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

using Input = KernelTraits::Input;

bool is_f32(const Graph& graph, const Node& node) {
  return graph.dtype(node.outputs[0]) == DType::kF32 &&
         std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId input) { return input == kNoValue || graph.dtype(input) == DType::kF32; });
}

// Blocking needs to know the number of channels.
bool is_image_op(const Graph& graph, const Node& node) {
  const bool weights_fixed = node.inputs.size() < 2 || constant_shape(graph.dims(node.inputs[1]));
  return is_f32(graph, node) && weights_fixed && graph.dims(node.inputs[0])[1].is_constant() &&
         graph.dims(node.outputs[0])[1].is_constant();
}

bool is_depthwise(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group");
  return is_image_op(graph, node) && groups > 1 && graph.dims(node.inputs[0])[1] == groups &&
         graph.dims(node.outputs[0])[1] == groups;
}

// A plain image spreads a pixel's channels over as many cache lines, which is too slow beyond a few.
bool has_few_channels(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && graph.dims(node.inputs[0])[1].constant() <= 8;
}

bool is_ungrouped(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && node.attributes.integer("group") == 1;
}

bool is_narrowly_grouped(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && has_narrow_groups(graph, node);
}

bool moves_whole_bytes(const Graph& graph, const Node& node) {
  const DType indices = graph.dtype(node.inputs[1]);
  return dvm::is_addressable(graph.dtype(node.inputs[0])) &&
         (indices == DType::kI64 || indices == DType::kI32);
}

bool pads_whole_bytes(const Graph& graph, const Node& node) {
  return dvm::is_addressable(graph.dtype(node.inputs[0])) && !graph.dims(node.inputs[0]).empty();
}

bool pads_no_channels(const Graph& graph, const Node& node) {
  const auto& [before, after] = node.parameters.as<Padding>();
  return pads_whole_bytes(graph, node) && before.size() >= 3 && before[1] == 0 && after[1] == 0;
}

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

struct Entry {
  std::string_view op;
  bool (*takes)(const Graph&, const Node&);
  KernelTraits traits;
  Bound (*bind)(const PreparedStep&, const BindContext&);
  bool serves_twins = false;
};

constexpr bool kTwins = true;

constexpr KernelTraits on_strides(std::string_view name) {
  return {.name = name, .strided_inputs = true, .epilogue = true};
}

constexpr KernelTraits on_blocks(std::string_view name, Input input = Input::kBlocked) {
  return {.name = name, .strided_batch = true, .input = input, .blocked_output = true, .epilogue = true};
}

constexpr KernelTraits kInt8MatMul{.name = "int8_matmul", .epilogue = true};
constexpr KernelTraits kInt8Pool{
    .name = "int8_pool", .strided_batch = true, .input = Input::kBlocked, .blocked_output = true};
constexpr KernelTraits kRecurrence{.name = "recurrence", .strided_inputs = true};

// Blanks the entries of the ops that a trimmed build lacks, so that their kernels are not linked.
consteval auto only_built(auto entries) {
  for (Entry& entry : entries) {
    if (!is_built(entry.op)) entry = {};
  }
  return entries;
}

// The first entry that takes a node runs it.
constexpr std::array kEntries = only_built(std::array{
    Entry{"MatMul", is_f32, on_strides("matmul"), bind_matmul, kTwins},
    Entry{"GroupedMatMul", takes_grouped_matmul, {.name = "grouped_matmul"}, bind_grouped_matmul},
    Entry{"IntegerMatMul", takes_int8_matmul, kInt8MatMul, bind_int8_matmul},
    Entry{"QuantMatMul", takes_int8_matmul, kInt8MatMul, bind_int8_matmul},
    Entry{"QuantMatMul",
          takes_weight_only_matmul,
          {.name = "scaled_matmul", .epilogue = true},
          bind_weight_only_matmul,
          kTwins},
    Entry{"QuantGather", QuantizedWeights::takes, {.name = "scaled_gather"}, bind_quantized_gather},
    Entry{"Attention", is_f32, on_strides("attention"), bind_attention, kTwins},
    Entry{"Rotary", is_f32, on_strides("rotary"), bind_rotary},
    Entry{"Conv", is_depthwise, on_blocks("depthwise"), bind_window, kTwins},
    Entry{"Conv", has_few_channels, on_blocks("conv", Input::kEither), bind_conv, kTwins},
    Entry{"Conv", is_image_op, on_blocks("conv"), bind_conv, kTwins},
    Entry{"IntegerConv", takes_int8_conv, on_blocks("int8_conv"), bind_int8_conv},
    Entry{"ConvTranspose", is_ungrouped, on_blocks("conv_transpose", Input::kEither), bind_conv_transpose},
    Entry{"ConvTranspose", is_narrowly_grouped, on_blocks("conv_transpose"), bind_conv_transpose},
    Entry{"MaxPool", is_image_op, on_blocks("pool"), bind_window, kTwins},
    Entry{"MaxPool", takes_int8_pool, kInt8Pool, bind_int8_pool},
    Entry{"AveragePool", is_image_op, on_blocks("pool"), bind_window, kTwins},
    Entry{"Gather", moves_whole_bytes, {.name = "gather"}, bind_gather},
    Entry{"Pad", pads_no_channels, {.name = "pad", .input = Input::kAsOutput}, bind_pad},
    Entry{"Pad", pads_whole_bytes, {.name = "pad"}, bind_pad},
    Entry{
        "Resize", takes_resize, {.name = "resize", .input = Input::kAsOutput, .epilogue = true}, bind_resize},
    Entry{"Rnn", takes_recurrence, kRecurrence, bind_recurrence},
    Entry{"Gru", takes_recurrence, kRecurrence, bind_recurrence},
    Entry{"Lstm", takes_recurrence, kRecurrence, bind_recurrence},
});

class CpuKernel : public Kernel {
 public:
  CpuKernel(const Plan& plan, const Step& step, Isa isa) : step_(plan, step, isa) {
    const auto* entry = std::find_if(kEntries.begin(), kEntries.end(),
                                     [&](const Entry& e) { return e.traits.name == step.kernel; });
    bind_ = step.kind == Step::Kind::kTuned ? entry->bind
                                            : (step.kind == Step::Kind::kVector ? bind_vector : bind_convert);
    serves_twins_ = step.kind == Step::Kind::kTuned ? entry->serves_twins : step.kind == Step::Kind::kVector;
    // It surveys its own weights.
    if (step.kernel == "conv" && Winograd::may_apply(step_.node())) serves_twins_ = false;
  }

  Bound bind(const BindContext& context) const override { return bind_(step_, context); }
  bool serves_twins() const override { return serves_twins_; }

 private:
  PreparedStep step_;
  Bound (*bind_)(const PreparedStep&, const BindContext&);
  bool serves_twins_;
};

}  // namespace

std::optional<KernelTraits> CpuBackend::kernel_for(const Graph& graph, const Node& node) const {
  for (const Entry& entry : kEntries) {
    if (entry.op == node.op->name && entry.takes(graph, node)) return entry.traits;
  }
  return std::nullopt;
}

// A pointwise convolution that widens, and then a two-dimensional depthwise one. A narrowing one would read
// its larger input again for each block of channels.
bool CpuBackend::can_fuse_producer(const Plan& plan, const Step& first, const Step& second) const {
  if (first.kernel != "conv" || second.kernel != "depthwise") return false;
  const Node& pointwise = plan.graph.nodes[first.node];
  const Dims& result = plan.base_dims(pointwise.outputs[0]);
  return pointwise.parameters.equals(WindowDims{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}) &&
         pointwise.attributes.integer("group") == 1 &&
         result[1].constant() >= plan.base_dims(pointwise.inputs[0])[1].constant() &&
         stores_in_order(*first.program) && second.inputs[0].offset == 0 && is_dense(second.inputs[0]) &&
         plan.base_dims(plan.graph.nodes[second.node].inputs[0]) == result;
}

std::unique_ptr<Kernel> CpuBackend::prepare(const Plan& plan, const Step& step) const {
  if (step.kind == Step::Kind::kReference) return ReferenceBackend().prepare(plan, step);
  return std::make_unique<CpuKernel>(plan, step, isa_);
}

}  // namespace npurt::cpu
