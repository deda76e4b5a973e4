// NonZero. Tasks count their elements first, which tells each where its coordinates go.
#include <algorithm>
#include <numeric>

#include "backends/cpu/select/key_lines.h"
#include "backends/cpu/select/zero_padding.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {
namespace {

// Divides `offsets` by `stride`, and leaves the remainders there.
void split_off_coordinates(int64_t stride, int64_t count, int64_t* offsets, int64_t* coordinates) {
  int64_t coordinate = 0;
  for (int64_t i = 0; i < count; ++i) {
    // Neighbours mostly share a coordinate.
    if (static_cast<uint64_t>(offsets[i] - coordinate * stride) >= static_cast<uint64_t>(stride))
      coordinate = offsets[i] / stride;
    offsets[i] -= coordinate * stride;
    coordinates[i] = coordinate;
  }
}

template <typename Key>
class BoundNonZero : public BoundKernel {
 public:
  BoundNonZero(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        input_(step.input(0, context)),
        strides_(dense_strides(input_.sizes)),
        count_(element_count(input_.sizes)),
        element_bytes_(byte_size(step.plan.graph.dtype(node_.inputs[0]), 1)),
        kernels_(key_kernels<Key>(step.isa, step.plan.graph.dtype(node_.inputs[0]))),
        threads_(context.threads),
        tasks_(Workload::scanned(count_).coarse(threads_).cut(count_, threads_)) {
    scratch_bytes = kKeyChunk * sizeof(Key);
    workspace_bytes = tasks_.blocks * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    auto* starts = reinterpret_cast<int64_t*>(context.workspace);
    auto* out = reinterpret_cast<int64_t*>(context.buffers[node_.outputs[0]]);
    auto* total = reinterpret_cast<int64_t*>(context.buffers[node_.outputs[1]]);
    starts[0] = 0;
    context.parallel(tasks_.blocks - 1, [&](int64_t task, std::byte* scratch) {
      int64_t found = 0;
      for_each_chunk(context.buffers, task, scratch, [&](const Key* keys, int64_t count, int64_t /*first*/) {
        found += kernels_.count_above(keys, count, 0);
      });
      starts[task + 1] = found;
    });
    std::partial_sum(starts, starts + tasks_.blocks, starts);
    const int64_t rank = std::ssize(strides_);
    context.parallel(tasks_.blocks, [&](int64_t task, std::byte* scratch) {
      int64_t column = starts[task];
      for_each_chunk(context.buffers, task, scratch, [&](const Key* keys, int64_t count, int64_t first) {
        int64_t* last_row = out + (rank - 1) * count_ + column;
        const int64_t found = kernels_.find_above(keys, count, 0, first, last_row);
        for (int64_t axis = 0; axis < rank - 1; ++axis)
          split_off_coordinates(strides_[axis], found, last_row, out + axis * count_ + column);
        column += found;
      });
      if (task == tasks_.blocks - 1) *total = column;
    });
    zero_padding(context, threads_, out, rank, count_, *total);
  }

 private:
  void for_each_chunk(std::byte* const* buffers, int64_t task, std::byte* scratch,
                      FunctionRef<void(const Key* keys, int64_t count, int64_t first)> visit) const {
    const Range range = tasks_.range(task);
    auto* keys = reinterpret_cast<Key*>(scratch);
    for (int64_t first = range.begin; first < range.end; first += kKeyChunk) {
      const int64_t count = std::min(kKeyChunk, range.end - first);
      kernels_.load_truths(buffers[input_.buffer] + (input_.offset + first) * element_bytes_, count, {},
                           keys);
      visit(keys, count, first);
    }
  }

  const Node& node_;
  BoundInput input_;
  Shape strides_;
  int64_t count_;
  int64_t element_bytes_;
  KeyKernels<Key> kernels_;
  int threads_;
  Cut tasks_;
};

}  // namespace

// A scalar has no coordinates, and so an empty result, which no kernel is asked for.
extern constexpr TunedKernel kNonZeroKernel{
    .traits = {.name = "nonzero"}, .takes = input_has_keys, .bind = bind_by_key<BoundNonZero>};

}  // namespace npurt::cpu
