// Adds a run's entries to a KV cache, each item's behind its own.
#include <cstring>

#include "backends/cpu/kernels.h"
#include "fusion/internal_ops.h"

namespace npurt::cpu {
namespace {

class BoundAppend : public BoundKernel {
 public:
  BoundAppend(const PreparedStep& step, const BindContext& context)
      : added_(step.input(1, context)),
        padding_(step.input(2, context)),
        cache_(step.node().outputs[0]),
        capacity_(step.input(0, context).sizes[0]) {
    const DType dtype = step.plan.graph.dtype(cache_);
    first_byte_ = byte_size(dtype, added_.offset);
    item_bytes_ = byte_size(dtype, element_count(std::span(added_.sizes).subspan(2)));
  }

  void run(const RunContext& context) override {
    const int64_t items = added_.sizes[1];
    const auto* padding = padding_.data<int64_t>(context.buffers);
    const std::byte* source = context.buffers[added_.buffer] + first_byte_;
    for (int64_t entry = 0; entry < added_.sizes[0]; ++entry) {
      for (int64_t item = 0; item < items; ++item, source += item_bytes_) {
        const int64_t place = (capacity_ - padding[item] + entry) * items + item;
        std::memcpy(context.buffers[cache_] + place * item_bytes_, source, item_bytes_);
      }
    }
  }

 private:
  BoundInput added_;
  BoundInput padding_;
  ValueId cache_;
  int64_t capacity_;
  int64_t first_byte_ = 0;
  int64_t item_bytes_ = 0;
};

bool takes_append(const Graph& /*graph*/, const Node& node) { return node.op == &kAppendOp; }

}  // namespace

extern constexpr TunedKernel kCacheAppendKernel{.traits = {.name = "cache_append"},
                                                .takes = takes_append,
                                                .bind = bind_as<BoundAppend>,
                                                .is_shareable = always_shareable};

}  // namespace npurt::cpu
