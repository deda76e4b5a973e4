// Gather of whole slices, as an embedding table needs.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/select/indices.h"
#include "fusion/dvm/registry.h"
#include "graph/op_def.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kTaskElements = int64_t{1} << 15;

class BoundGather : public BoundKernel {
 public:
  BoundGather(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        data_(step.input(0, context)),
        indices_(step, 1, context, data_.sizes[node_.axis()]),
        element_bytes_(byte_size(step.plan.graph.dtype(node_.inputs[0]), 1)),
        count_(indices_.count()) {
    const int64_t axis = node_.axis();
    outer_ = element_count(std::span(data_.sizes).first(axis));
    length_ = data_.sizes[axis];
    inner_ = element_count(std::span(data_.sizes).subspan(axis + 1));
    tasks_ = std::clamp<int64_t>(outer_ * count_ * inner_ / kTaskElements, 1,
                                 std::min(count_, int64_t{4} * context.threads));
  }

  void run(const RunContext& context) override {
    indices_.check(context.buffers);
    const std::byte* data = context.buffers[data_.buffer] + data_.offset * element_bytes_;
    std::byte* out = context.buffers[node_.outputs[0]];
    const int64_t slice_bytes = inner_ * element_bytes_;
    context.parallel(tasks_, [&](int64_t task, std::byte* /*scratch*/) {
      for (int64_t i = count_ * task / tasks_; i < count_ * (task + 1) / tasks_; ++i) {
        const int64_t source = indices_.at(context.buffers, i);
        copy_tile(element_bytes_, outer_, inner_, {data + source * slice_bytes, length_ * inner_, 1},
                  {out + i * slice_bytes, count_ * inner_, 1});
      }
    });
  }

 private:
  const Node& node_;
  BoundInput data_;
  Indices indices_;
  int64_t element_bytes_;
  int64_t count_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  int64_t tasks_;
};

bool moves_whole_bytes(const Graph& graph, const Node& node) {
  const DType indices = graph.dtype(node.inputs[1]);
  return dvm::is_addressable(graph.dtype(node.inputs[0])) &&
         (indices == DType::kI64 || indices == DType::kI32);
}

}  // namespace

extern constexpr TunedKernel kGatherKernel{
    .traits = {.name = "gather"}, .takes = moves_whole_bytes, .bind = bind_as<BoundGather>};

}  // namespace npurt::cpu
