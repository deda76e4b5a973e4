// Pad in any mode and by any amounts, on a plain or blocked tensor. A row is the last axis that is padded,
// with all that follows it, and is made of a few runs.
#include <algorithm>
#include <cstdlib>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/work_sharing.h"
#include "fusion/dvm/registry.h"
#include "graph/ops/tensor/pad_map.h"

namespace npurt::cpu {
namespace {

// Positions that show the sources first, first + step..., or all the fill value.
struct Run {
  int64_t first;
  int64_t step = 0;
  int64_t length = 1;
};

std::vector<Run> as_runs(const Shape& sources) {
  std::vector<Run> runs;
  for (size_t i = 0; i < sources.size(); ++i) {
    const bool same_kind = i > 0 && (sources[i] == kOutside) == (sources[i - 1] == kOutside);
    const int64_t step = same_kind ? sources[i] - sources[i - 1] : 0;
    if (same_kind && (runs.back().length == 1 ? std::abs(step) <= 1 : step == runs.back().step)) {
      runs.back().step = step;
      ++runs.back().length;
    } else {
      runs.push_back({sources[i]});
    }
  }
  return runs;
}

class BoundPad : public BoundKernel {
 public:
  BoundPad(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        fill_(step.input(2, context)),
        output_(step.node().outputs[0]),
        element_bytes_(byte_size(step.plan.graph.dtype(output_), 1)) {
    const auto& padding = step.node().parameters.as<Padding>();
    const Shape before = evaluate(padding.before, context.symbols);
    const Shape after = evaluate(padding.after, context.symbols);
    const auto sources = [&](size_t axis) {
      return pad_sources(x_.sizes[axis], before[axis], after[axis], step.node().attributes.text("mode"));
    };
    size_t last = before.size() - 1;
    while (last > 0 && before[last] == 0 && after[last] == 0) --last;
    for (size_t axis = 0; axis < last; ++axis) rows_ = extend_offsets(rows_, x_.sizes[axis], sources(axis));
    const Shape columns = sources(last);
    runs_ = as_runs(columns);
    inner_ = element_count(std::span(x_.sizes).subspan(last + 1));
    source_length_ = x_.sizes[last];
    length_ = std::ssize(columns);
    work_ = Workload::copied(std::ssize(rows_) * length_ * inner_ * element_bytes_).fine(context.threads);
  }

  void run(const RunContext& context) override {
    static constexpr int64_t kZero = 0;
    const Strided<const std::byte> fill{
        fill_.buffer == kNoValue ? reinterpret_cast<const std::byte*>(&kZero) : bytes(fill_, context), 0, 0};
    const int64_t position_bytes = inner_ * element_bytes_;
    share_ranges(context, std::ssize(rows_), work_, [&](Range rows, std::byte* /*scratch*/) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        std::byte* out = context.buffers[output_] + row * length_ * position_bytes;
        for (const Run& run : runs_) {
          Strided<const std::byte> from = fill;
          if (rows_[row] != kOutside && run.first != kOutside) {
            from = {bytes(x_, context) + (rows_[row] * source_length_ + run.first) * position_bytes,
                    run.step * inner_, 1};
          }
          copy_tile(element_bytes_, run.length, inner_, from, {out, inner_, 1});
          out += run.length * position_bytes;
        }
      }
    });
  }

 private:
  const std::byte* bytes(const BoundInput& input, const RunContext& context) const {
    return context.buffers[input.buffer] + input.offset * element_bytes_;
  }

  BoundInput x_;
  BoundInput fill_;
  ValueId output_;
  int64_t element_bytes_;
  Shape rows_{0};  // For each row of the result, that of the input or kOutside.
  std::vector<Run> runs_;
  int64_t inner_;  // Elements at each position of a row.
  int64_t source_length_;
  int64_t length_;
  Workload work_{};
};

bool pads_whole_bytes(const Graph& graph, const Node& node) {
  return dvm::is_addressable(graph.dtype(node.inputs[0])) && !graph.dims(node.inputs[0]).empty();
}

bool pads_no_channels(const Graph& graph, const Node& node) {
  const auto& [before, after] = node.parameters.as<Padding>();
  return pads_whole_bytes(graph, node) && before.size() >= 3 && before[1] == 0 && after[1] == 0;
}

}  // namespace

extern constexpr TunedKernel kImagePadKernel{
    .traits = {.name = "pad", .input = KernelTraits::Input::kAsOutput},
    .takes = pads_no_channels,
    .bind = bind_as<BoundPad>};

extern constexpr TunedKernel kPadKernel{
    .traits = {.name = "pad"}, .takes = pads_whole_bytes, .bind = bind_as<BoundPad>};

}  // namespace npurt::cpu
