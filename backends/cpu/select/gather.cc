// Gather, GatherElements and GatherND, for elements of any whole number of bytes.
#include <algorithm>

#include "backends/cpu/select/picks.h"
#include "backends/cpu/select/slice_size.h"
#include "backends/cpu/select/tasks.h"
#include "graph/ops/iteration.h"

namespace npurt::cpu {
namespace {

// Rows that are all gathered from by the same offsets. Their steps count bytes.
struct GatheredRows {
  int64_t count = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

void gather_slices(int64_t slice_bytes, const int64_t* offsets, int64_t count, const std::byte* from,
                   std::byte* to, GatheredRows rows) {
  with_slice_size(slice_bytes, [=](auto bytes) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const std::byte* source = from + row * rows.from_step;
      std::byte* target = to + row * rows.to_step;
      for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * bytes, source + offsets[i] * bytes, bytes);
    }
  });
}

class BoundGather : public BoundKernel {
 public:
  BoundGather(const PreparedStep& step, const BindContext& context)
      : data_(step.input(0, context)),
        around_(data_.sizes, step.node().axis()),
        indices_(step, 1, context, {around_.size}),
        output_(step.node().outputs[0]),
        element_bytes_(byte_size(step.plan.graph.dtype(output_), 1)) {
    const int64_t count = indices_.count();
    const int64_t tasks =
        task_count(around_.outer * count, around_.outer * count * around_.inner, context.threads);
    row_tasks_ = std::min(tasks, around_.outer);
    index_tasks_ = tasks / row_tasks_;
    scratch_bytes = std::min(count, kIndexChunk) * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    const int64_t slice_bytes = around_.inner * element_bytes_;
    context.parallel(row_tasks_ * index_tasks_, [&](int64_t task, std::byte* scratch) {
      const TaskRange outer(around_.outer, task / index_tasks_, row_tasks_);
      const TaskRange range(indices_.count(), task % index_tasks_, index_tasks_);
      const GatheredRows rows{outer.size(), around_.size * slice_bytes, indices_.count() * slice_bytes};
      const std::byte* data =
          context.buffers[data_.buffer] + data_.offset * element_bytes_ + outer.begin * rows.from_step;
      std::byte* out = context.buffers[output_] + outer.begin * rows.to_step;
      auto* offsets = reinterpret_cast<int64_t*>(scratch);
      for (int64_t first = range.begin; first < range.end; first += kIndexChunk) {
        const int64_t count = std::min(kIndexChunk, range.end - first);
        indices_.for_each(context.buffers, first, count, 0,
                          [=](int64_t i, int64_t index) { offsets[i] = index; });
        gather_slices(slice_bytes, offsets, count, data, out + first * slice_bytes, rows);
      }
    });
  }

 private:
  BoundInput data_;
  AroundAxis around_;
  Indices indices_;
  ValueId output_;
  int64_t element_bytes_;
  int64_t row_tasks_;
  int64_t index_tasks_;
};

// No offsets are kept, as that would take as long as the copies.
void gather_picks(const ElementPicks& picks, std::byte* const* buffers, TaskRange range,
                  int64_t element_bytes, const std::byte* from, std::byte* to, int64_t* /*offsets*/) {
  with_slice_size(element_bytes, [&](auto bytes) {
    picks.for_each(buffers, range.begin, range.size(),
                   [=, out = to + range.begin * bytes](int64_t i, int64_t offset) {
                     std::memcpy(out + i * bytes, from + offset * bytes, bytes);
                   });
  });
}

void gather_picks(const TuplePicks& picks, std::byte* const* buffers, TaskRange range, int64_t element_bytes,
                  const std::byte* from, std::byte* to, int64_t* offsets) {
  const int64_t slice_bytes = picks.slice_elements() * element_bytes;
  for (int64_t first = range.begin; first < range.end; first += kIndexChunk) {
    const int64_t count = std::min(kIndexChunk, range.end - first);
    picks.find_offsets(buffers, first, count, offsets);
    gather_slices(slice_bytes, offsets, count, from, to + first * slice_bytes, {});
  }
}

template <typename Picks>
class BoundGatherOf : public BoundKernel {
 public:
  BoundGatherOf(const PreparedStep& step, const BindContext& context)
      : data_(step.input(0, context)),
        picks_(step, context),
        output_(step.node().outputs[0]),
        element_bytes_(byte_size(step.plan.graph.dtype(output_), 1)),
        tasks_(task_count(picks_.count(), picks_.count() * (picks_.slice_elements() + 1), context.threads)) {
    scratch_bytes = std::min(picks_.count(), kIndexChunk) * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    const std::byte* data = context.buffers[data_.buffer] + data_.offset * element_bytes_;
    context.parallel(tasks_, [&](int64_t task, std::byte* scratch) {
      gather_picks(picks_, context.buffers, TaskRange(picks_.count(), task, tasks_), element_bytes_, data,
                   context.buffers[output_], reinterpret_cast<int64_t*>(scratch));
    });
  }

 private:
  BoundInput data_;
  Picks picks_;
  ValueId output_;
  int64_t element_bytes_;
  int64_t tasks_;
};

}  // namespace

extern constexpr TunedKernel kGatherKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGather>};
extern constexpr TunedKernel kGatherElementsKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGatherOf<ElementPicks>>};
extern constexpr TunedKernel kGatherNdKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGatherOf<TuplePicks>>};

}  // namespace npurt::cpu
