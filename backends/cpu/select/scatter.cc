// ScatterElements and ScatterND. All updates of one element fall to one task, which applies them in order.
#include <algorithm>

#include "backends/cpu/select/picks.h"
#include "backends/cpu/select/slice_size.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {
namespace {

// Tasks share a slice only in parts of this size or more, so that few cache lines have two writers.
constexpr int64_t kLeastSlicePartBytes = 1024;

// Consecutive slices of updates, of which the first `width` bytes are taken.
struct ScatteredSlices {
  const int64_t* offsets;
  int64_t count;
  int64_t slice_bytes;
  int64_t width;
  const std::byte* updates;
  std::byte* out;
};

using ScatterFunction = void (*)(ScatteredSlices);

void replace_slices(ScatteredSlices s) {
  with_slice_size(s.width, [=](auto width) {
    for (int64_t i = 0; i < s.count; ++i)
      std::memcpy(s.out + s.offsets[i] * s.slice_bytes, s.updates + i * s.slice_bytes, width);
  });
}

template <typename T, T (*kCombine)(T, T)>
void combine_slices(ScatteredSlices s) {
  const auto* updates = reinterpret_cast<const T*>(s.updates);
  auto* out = reinterpret_cast<T*>(s.out);
  const int64_t slice = s.slice_bytes / sizeof(T);
  if (slice == 1) {
    for (int64_t i = 0; i < s.count; ++i) out[s.offsets[i]] = kCombine(out[s.offsets[i]], updates[i]);
    return;
  }
  // The compiler makes vectors of a block of constant size that is read before it is written.
  constexpr int64_t kStep = 16 / sizeof(T);
  const int64_t width = s.width / sizeof(T);
  for (int64_t i = 0; i < s.count; ++i, updates += slice) {
    T* target = out + s.offsets[i] * slice;
    int64_t j = 0;
    for (; j + kStep <= width; j += kStep) {
      T block[kStep];
      for (int64_t lane = 0; lane < kStep; ++lane)
        block[lane] = kCombine(target[j + lane], updates[j + lane]);
      std::memcpy(target + j, block, sizeof(block));
    }
    for (; j < width; ++j) target[j] = kCombine(target[j], updates[j]);
  }
}

template <typename T>
struct ScatterReductions {
  static T add(T a, T b) { return static_cast<T>(a + b); }
  static T mul(T a, T b) { return static_cast<T>(a * b); }
  // These keep a NaN in either, and take the update of two zeros.
  static T max(T a, T b) { return a != a ? a : (a > b ? a : b); }
  static T min(T a, T b) { return a != a ? a : (a < b ? a : b); }
};

// Integers are added and multiplied as `Wrapping`, which is unsigned.
template <typename T, typename Wrapping>
ScatterFunction reduction_of_numbers(std::string_view name) {
  if (name == "add") return combine_slices<Wrapping, ScatterReductions<Wrapping>::add>;
  if (name == "mul") return combine_slices<Wrapping, ScatterReductions<Wrapping>::mul>;
  return name == "max" ? combine_slices<T, ScatterReductions<T>::max>
                       : combine_slices<T, ScatterReductions<T>::min>;
}

uint8_t either_is_true(uint8_t a, uint8_t b) { return (a | b) != 0 ? 1 : 0; }
uint8_t both_are_true(uint8_t a, uint8_t b) { return std::min(a, b) != 0 ? 1 : 0; }

// Null where the reference must do it.
ScatterFunction scatter_function(const Graph& graph, const Node& node) {
  const std::string_view name = node.attributes.text("reduction");
  if (name == "none") return replace_slices;
  switch (graph.dtype(node.inputs[0])) {
    case DType::kF32:
      return reduction_of_numbers<float, float>(name);
    case DType::kI64:
      return reduction_of_numbers<int64_t, uint64_t>(name);
    case DType::kI32:
      return reduction_of_numbers<int32_t, uint32_t>(name);
    case DType::kI8:
      return reduction_of_numbers<int8_t, uint8_t>(name);
    case DType::kU8:
      return reduction_of_numbers<uint8_t, uint8_t>(name);
    case DType::kBool:
      return name == "add" || name == "max" ? combine_slices<uint8_t, either_is_true>
                                            : combine_slices<uint8_t, both_are_true>;
    default:
      return nullptr;
  }
}

template <typename Picks>
class BoundScatter : public BoundKernel {
 public:
  BoundScatter(const PreparedStep& step, const BindContext& context)
      : data_(step.input(0, context)),
        updates_(step.input(2, context)),
        picks_(step, context),
        output_(step.node().outputs[0]),
        element_bytes_(byte_size(step.plan.graph.dtype(output_), 1)),
        slice_bytes_(picks_.slice_elements() * element_bytes_),
        data_bytes_(element_count(data_.sizes) * element_bytes_),
        scatter_(scatter_function(step.plan.graph, step.node())),
        copy_work_(Workload::copied(data_bytes_).coarse(context.threads)) {
    const Workload work = Workload::scanned(picks_.count() * (picks_.slice_elements() + 1));
    run_tasks_ = work.coarse(context.threads).cut(picks_.disjoint_runs(), context.threads);
    // Each of these reads all the indices.
    const int64_t parts = std::min<int64_t>(slice_bytes_ / kLeastSlicePartBytes, context.threads);
    slice_tasks_ = work.at_most(parts).cut(picks_.slice_elements(), context.threads);
    scratch_bytes = std::min(picks_.count(), kIndexChunk) * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    const std::byte* data = context.buffers[data_.buffer] + data_.offset * element_bytes_;
    const std::byte* updates = context.buffers[updates_.buffer] + updates_.offset * element_bytes_;
    std::byte* out = context.buffers[output_];
    if (out != data) {
      share_ranges(context, data_bytes_, copy_work_, [&](Range bytes, std::byte* /*scratch*/) {
        std::memcpy(out + bytes.begin, data + bytes.begin, bytes.size());
      });
    }
    const int64_t run_length = picks_.count() / picks_.disjoint_runs();
    context.parallel(run_tasks_.blocks * slice_tasks_.blocks, [&](int64_t task, std::byte* scratch) {
      const Range runs = run_tasks_.range(task / slice_tasks_.blocks);
      const Range part = slice_tasks_.range(task % slice_tasks_.blocks);
      const int64_t skipped = part.begin * element_bytes_;
      auto* offsets = reinterpret_cast<int64_t*>(scratch);
      for (int64_t first = runs.begin * run_length; first < runs.end * run_length; first += kIndexChunk) {
        const int64_t count = std::min(kIndexChunk, runs.end * run_length - first);
        picks_.find_offsets(context.buffers, first, count, offsets);
        scatter_({.offsets = offsets,
                  .count = count,
                  .slice_bytes = slice_bytes_,
                  .width = part.size() * element_bytes_,
                  .updates = updates + first * slice_bytes_ + skipped,
                  .out = out + skipped});
      }
    });
  }

 private:
  BoundInput data_;
  BoundInput updates_;
  Picks picks_;
  ValueId output_;
  int64_t element_bytes_;
  int64_t slice_bytes_;
  int64_t data_bytes_;
  ScatterFunction scatter_;
  Workload copy_work_;
  Cut run_tasks_{};
  Cut slice_tasks_{};
};

bool has_scatter_function(const Graph& graph, const Node& node) {
  return indexes_whole_bytes(graph, node) && scatter_function(graph, node) != nullptr;
}

}  // namespace

extern constexpr TunedKernel kScatterElementsKernel{.traits = {.name = "scatter"},
                                                    .takes = has_scatter_function,
                                                    .bind = bind_as<BoundScatter<ElementPicks>>};
extern constexpr TunedKernel kScatterNdKernel{
    .traits = {.name = "scatter"}, .takes = has_scatter_function, .bind = bind_as<BoundScatter<TuplePicks>>};

}  // namespace npurt::cpu
