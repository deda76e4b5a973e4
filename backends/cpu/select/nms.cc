// NonMaxSuppression. A task is one class of one batch item.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/select/candidates.h"
#include "backends/cpu/select/simd/box_overlap.h"
#include "backends/cpu/select/zero_padding.h"
#include "backends/cpu/work_sharing.h"
#include "base/stop_signal.h"
#include "formats/element.h"

namespace npurt::cpu {
namespace {

// A float exceeds the result just if it exceeds `number`.
float round_down_to_float(double number) {
  const auto nearest = static_cast<float>(number);
  return nearest > number ? std::nextafter(nearest, -std::numeric_limits<float>::infinity()) : nearest;
}

// An input that is one number of any dtype, or is left out.
class NmsSetting {
 public:
  NmsSetting(const PreparedStep& step, size_t input, const BindContext& context)
      : input_(step.input(input, context)),
        dtype_(input_.buffer == kNoValue ? DType::kF32 : step.plan.graph.dtype(step.node().inputs[input])) {}

  std::optional<double> read(std::byte* const* buffers) const {
    if (input_.buffer == kNoValue) return std::nullopt;
    return load_double(dtype_, buffers[input_.buffer], input_.offset);
  }

 private:
  BoundInput input_;
  DType dtype_;
};

class BoundNms : public BoundKernel {
 public:
  BoundNms(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        boxes_(step.input(0, context)),
        scores_(step.input(1, context)),
        limit_(step, 2, context),
        overlap_(step, 3, context),
        least_score_(step, 4, context),
        is_centred_(node_.attributes.integer("center_point_box") != 0),
        classes_(scores_.sizes[1]),
        rows_(scores_.sizes[0] * classes_),
        length_(scores_.sizes[2]),
        room_(step.base_sizes(node_.outputs[0], context)[0] / rows_),
        threads_(context.threads),
        kernels_(key_kernels<int32_t>(step.isa, DType::kF32)),
        overlaps_any_(overlap_test(step.isa)) {
    Carver counter(nullptr);
    carve(counter);
    scratch_bytes = counter.bytes();
    workspace_bytes = rows_ * sizeof(int64_t);
  }

  // Each row of scores writes to its own part of the result. Then the gaps are closed.
  void run(const RunContext& context) override {
    const Settings settings = read_settings(context.buffers);
    auto* counts = reinterpret_cast<int64_t*>(context.workspace);
    auto* out = reinterpret_cast<int64_t*>(context.buffers[node_.outputs[0]]);
    share(context, rows_, Workload::mapped(rows_ * length_), [&](int64_t row, std::byte* memory) {
      Carver carver(memory);
      counts[row] = select(context.buffers, settings, row, carve(carver), out + 3 * row * room_);
    });
    int64_t total = 0;
    for (int64_t row = 0; row < rows_; total += counts[row++])
      std::memmove(out + 3 * total, out + 3 * row * room_, 3 * counts[row] * sizeof(int64_t));
    *reinterpret_cast<int64_t*>(context.buffers[node_.outputs[1]]) = total;
    zero_padding(context, threads_, out, 1, 3 * rows_ * room_, 3 * total);
  }

 private:
  struct Settings {
    double limit;
    float overlap;
    int32_t floor;  // A candidate's key is above it.
  };

  struct Scratch {
    int32_t* keys;
    float* kept;
    Candidates<int32_t> candidates;
  };

  Scratch carve(Carver& memory) const {
    return {memory.take<int32_t>(kKeyChunk), memory.take<float>(round_up(length_, kBoxBlock) * kBoxFields),
            Candidates<int32_t>(memory, kernels_, length_, length_)};
  }

  // Nothing passes a least score that is NaN, and a score that is NaN passes nothing.
  Settings read_settings(std::byte* const* buffers) const {
    Settings settings{.limit = limit_.read(buffers).value_or(0),
                      .overlap = round_down_to_float(overlap_.read(buffers).value_or(0)),
                      .floor = std::numeric_limits<int32_t>::min()};
    if (const std::optional<double> least = least_score_.read(buffers)) {
      const float score = round_down_to_float(*least);
      kernels_.load(reinterpret_cast<const std::byte*>(&score), 1, {.nan_is_greatest = true},
                    &settings.floor);
    }
    return settings;
  }

  std::array<float, kBoxFields> read_box(const float* numbers) const {
    std::array<float, kBoxFields> box;
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[2 + axis];
      box[kLowY + axis] = is_centred_ ? a - b / 2 : std::min(a, b);
      box[kHighY + axis] = is_centred_ ? a + b / 2 : std::max(a, b);
    }
    box[kArea] = (box[kHighY] - box[kLowY]) * (box[kHighX] - box[kLowX]);
    return box;
  }

  // Returns how many boxes it wrote to `out`.
  int64_t select(std::byte* const* buffers, const Settings& settings, int64_t row, Scratch scratch,
                 int64_t* out) const {
    const float* scores = scores_.data(buffers) + row * length_;
    for (int64_t first = 0; first < length_; first += kKeyChunk) {
      const int64_t count = std::min(kKeyChunk, length_ - first);
      kernels_.load(reinterpret_cast<const std::byte*>(scores + first), count, {.nan_is_greatest = false},
                    scratch.keys);
      scratch.candidates.add_above(settings.floor, scratch.keys, count, first);
    }
    const int64_t item = row / classes_;
    const float* boxes = boxes_.data(buffers) + item * length_ * 4;
    const StopSignal& stop = current_stop_signal();
    int64_t kept = 0;
    for (const int64_t index : std::span(scratch.candidates.sorted_positions(), scratch.candidates.size())) {
      stop.poll();
      if (static_cast<double>(kept) >= settings.limit) break;
      const std::array<float, kBoxFields> box = read_box(boxes + 4 * index);
      if (overlaps_any_(box.data(), scratch.kept, kept, settings.overlap)) continue;
      float* block = scratch.kept + kept / kBoxBlock * kBoxFields * kBoxBlock;
      // What the memory held before might be denormal, and slow.
      if (kept % kBoxBlock == 0) std::fill_n(block, kBoxFields * kBoxBlock, 0.0F);
      for (int field = 0; field < kBoxFields; ++field)
        block[field * kBoxBlock + kept % kBoxBlock] = box[field];
      std::ranges::copy(std::array{item, row - item * classes_, index}, out + 3 * kept++);
    }
    return kept;
  }

  const Node& node_;
  BoundInput boxes_;
  BoundInput scores_;
  NmsSetting limit_;
  NmsSetting overlap_;
  NmsSetting least_score_;
  bool is_centred_;
  int64_t classes_;
  int64_t rows_;
  int64_t length_;
  int64_t room_;  // The boxes that the result holds for each row of scores.
  int threads_;
  KeyKernels<int32_t> kernels_;
  OverlapTest overlaps_any_;
};

bool has_f32_boxes_and_scores(const Graph& graph, const Node& node) {
  return graph.dtype(node.inputs[0]) == DType::kF32 && graph.dtype(node.inputs[1]) == DType::kF32;
}

}  // namespace

extern constexpr TunedKernel kNmsKernel{
    .traits = {.name = "nms"}, .takes = has_f32_boxes_and_scores, .bind = bind_as<BoundNms>};

}  // namespace npurt::cpu
