#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/convert.h"
#include "backends/cpu/pack_weights.h"
#include "backends/cpu/vm/requantizing_kernel.h"
#include "backends/cpu/vm/vector_kernel.h"
#include "backends/reference/reference_backend.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/built_ops.h"
#include "graph/op_def.h"

// A row names an op and a TunedKernel. The first row that takes a node runs it.
#define NPURT_TUNED_KERNELS(ROW)                        \
  ROW("MatMul", kMatMulKernel)                          \
  ROW("GroupedMatMul", kGroupedMatMulKernel)            \
  ROW("QuantGroupedMatMul", kQuantGroupedMatMulKernel)  \
  ROW("QuantMatMul", kInt8MatMulKernel)                 \
  ROW("QuantMatMul", kWeightOnlyMatMulKernel)           \
  ROW("QuantGather", kQuantizedGatherKernel)            \
  ROW("Attention", kAttentionKernel)                    \
  ROW("Concat", kCacheAppendKernel)                     \
  ROW("Concat", kPickChannelsKernel)                    \
  ROW("Concat", kPickByteChannelsKernel)                \
  ROW("Rotary", kRotaryKernel)                          \
  ROW("Conv", kDepthwiseKernel)                         \
  ROW("Conv", kNarrowGroupConvKernel)                   \
  ROW("Conv", kFewFilterConvKernel)                     \
  ROW("Conv", kFewChannelConvKernel)                    \
  ROW("Conv", kConvKernel)                              \
  ROW("QuantConv", kInt8StemKernel)                     \
  ROW("QuantConv", kInt8ConvKernel)                     \
  ROW("QuantConv", kInt8DepthwiseKernel)                \
  ROW("ConvTranspose", kConvTransposeKernel)            \
  ROW("ConvTranspose", kNarrowGroupConvTransposeKernel) \
  ROW("LayerNorm", kGroupNormKernel)                    \
  ROW("MaxPool", kPlainMaxPoolKernel)                   \
  ROW("MaxPool", kMaxPoolKernel)                        \
  ROW("MaxPool", kInt8PoolKernel)                       \
  ROW("AveragePool", kPlainAveragePoolKernel)           \
  ROW("AveragePool", kAveragePoolKernel)                \
  ROW("ReduceMean", kInt8MeanKernel)                    \
  ROW("Gather", kGatherKernel)                          \
  ROW("GatherElements", kGatherElementsKernel)          \
  ROW("GatherND", kGatherNdKernel)                      \
  ROW("ScatterElements", kScatterElementsKernel)        \
  ROW("ScatterND", kScatterNdKernel)                    \
  ROW("ArgMax", kArgMaxKernel)                          \
  ROW("ArgMin", kArgMaxKernel)                          \
  ROW("TopK", kTopKKernel)                              \
  ROW("NonZero", kNonZeroKernel)                        \
  ROW("NonMaxSuppression", kNmsKernel)                  \
  ROW("CumSum", kCumSumKernel)                          \
  ROW("Pad", kImagePadKernel)                           \
  ROW("Pad", kPadKernel)                                \
  ROW("Resize", kResizeKernel)                          \
  ROW("Resize", kPixelResizeKernel)                     \
  ROW("GridSample", kGridSampleKernel)                  \
  ROW("RoiAlign", kBlockedRoiAlignKernel)               \
  ROW("RoiAlign", kRoiAlignKernel)                      \
  ROW("TreeEnsemble", kTreeEnsembleKernel)              \
  ROW("Rnn", kRnnKernel)                                \
  ROW("Gru", kGruKernel)                                \
  ROW("Lstm", kLstmKernel)

namespace npurt::cpu {

#define NPURT_DECLARE(op, kernel) extern const TunedKernel kernel;
NPURT_TUNED_KERNELS(NPURT_DECLARE)

namespace {

struct KernelRow {
  std::string_view op;
  const TunedKernel* kernel = nullptr;
};

// The rows of the ops that a trimmed build lacks are blank, so that their kernels are not linked.
#define NPURT_IF_BUILT(op, kernel) is_built(op) ? KernelRow{op, &(kernel)} : KernelRow{},
constexpr std::array kRows{NPURT_TUNED_KERNELS(NPURT_IF_BUILT)};

// Of a step that is kTuned.
const TunedKernel& kernel_of(const Plan& plan, const Step& step) {
  const std::string_view op = plan.graph.nodes[step.node].op->name;
  const auto runs_it = [&](const KernelRow& row) {
    return row.op == op && row.kernel->traits.name == step.kernel;
  };
  return *std::ranges::find_if(kRows, runs_it)->kernel;
}

// Kernels list a window's taps as they bind, outside any memory limit. A pool needs neither weights nor input
// to have billions, since it may lie in its padding.
bool is_vast_pool(const Node& node) {
  constexpr double kMostTaps = 1 << 22;
  if (node.op->name != "MaxPool" && node.op->name != "AveragePool") return false;
  double taps = 1;
  for (const int64_t size : node.attributes.integers("kernel_shape")) taps *= static_cast<double>(size);
  return taps > kMostTaps;
}

class CpuKernel : public Kernel {
 public:
  CpuKernel(const Plan& plan, const Step& step, Isa isa, std::shared_ptr<const HalfProducts> half_products)
      : step_(plan, step, isa) {
    step_.half_products = std::move(half_products);
    if (step.kind == Step::Kind::kTuned) {
      const TunedKernel& kernel = kernel_of(plan, step);
      bind_ = kernel.bind;
      is_shareable_ = kernel.is_shareable != nullptr && kernel.is_shareable(step_.node());
      // It may hold its own weights, rounded.
      if (step_.half_products && kernel.traits.weight_layout != nullptr) is_shareable_ = false;
    } else {
      is_shareable_ = step.kind == Step::Kind::kVector;
      bind_ = step.kind == Step::Kind::kVector ? bind_vector : bind_convert;
      if (step.kind == Step::Kind::kVector && step_.schedule->requantizing) bind_ = bind_requantizing;
    }
  }

  Bound bind(const BindContext& context) const override { return bind_(step_, context); }
  bool is_shareable() const override { return is_shareable_; }

 private:
  PreparedStep step_;
  Bound (*bind_)(const PreparedStep&, const BindContext&);
  bool is_shareable_;
};

}  // namespace

std::optional<KernelTraits> CpuBackend::kernel_for(const Graph& graph, const Node& node) const {
  if (is_vast_pool(node)) return std::nullopt;
  for (const KernelRow& row : kRows) {
    if (row.op == node.op->name && row.kernel->takes(graph, node)) return row.kernel->traits;
  }
  return std::nullopt;
}

// Which of an op's kernels will run is not known yet, so they all name the same layouts.
WeightLayoutRule CpuBackend::weight_layout_for(const OpDef& op) const {
  const auto* row = std::ranges::find(kRows, op.name, &KernelRow::op);
  return row == kRows.end() ? nullptr : row->kernel->traits.weight_layout;
}

bool CpuBackend::can_fuse_producer(const Plan& plan, const Step& first, const Step& second) const {
  if (second.kind != Step::Kind::kTuned) return false;
  const TunedKernel& kernel = kernel_of(plan, second);
  return kernel.can_fuse_producer != nullptr && kernel.can_fuse_producer(plan, first, second);
}

std::unique_ptr<Kernel> CpuBackend::prepare(const Plan& plan, const Step& step) const {
  if (step.kind == Step::Kind::kReference) return ReferenceBackend().prepare(plan, step);
  return std::make_unique<CpuKernel>(plan, step, isa_, half_products_);
}

}  // namespace npurt::cpu

namespace npurt {

void pack_weights(Graph& graph, ThreadPool* pool) {
  pack_weights_for(cpu::CpuBackend(Isa::kBaseline), graph, pool);
}

}  // namespace npurt
