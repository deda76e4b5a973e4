// Gather, GatherElements and GatherND, for elements of any whole number of bytes.
#include <algorithm>

#include "backends/cpu/select/picks.h"
#include "backends/cpu/select/slice_size.h"
#include "backends/cpu/work_sharing.h"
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
    const Workload work = Workload::scanned(around_.outer * count * around_.inner).coarse(context.threads);
    const int64_t tasks = work.cut(around_.outer * count, context.threads).blocks;
    row_tasks_ = Cut::into(around_.outer, tasks);
    index_tasks_ = Cut::into(count, tasks / row_tasks_.blocks);
    scratch_bytes = std::min(count, kIndexChunk) * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    const int64_t slice_bytes = around_.inner * element_bytes_;
    context.parallel(row_tasks_.blocks * index_tasks_.blocks, [&](int64_t task, std::byte* scratch) {
      const Range outer = row_tasks_.range(task / index_tasks_.blocks);
      const Range range = index_tasks_.range(task % index_tasks_.blocks);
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
  Cut row_tasks_{};
  Cut index_tasks_{};
};

// No offsets are kept, as that would take as long as the copies.
void gather_picks(const ElementPicks& picks, std::byte* const* buffers, Range range, int64_t element_bytes,
                  const std::byte* from, std::byte* to, int64_t* /*offsets*/) {
  with_slice_size(element_bytes, [&](auto bytes) {
    picks.for_each(buffers, range.begin, range.size(),
                   [=, out = to + range.begin * bytes](int64_t i, int64_t offset) {
                     std::memcpy(out + i * bytes, from + offset * bytes, bytes);
                   });
  });
}

void gather_picks(const TuplePicks& picks, std::byte* const* buffers, Range range, int64_t element_bytes,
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
        work_(Workload::scanned(picks_.count() * (picks_.slice_elements() + 1)).coarse(context.threads)) {
    scratch_bytes = std::min(picks_.count(), kIndexChunk) * sizeof(int64_t);
  }

  void run(const RunContext& context) override {
    const std::byte* data = context.buffers[data_.buffer] + data_.offset * element_bytes_;
    share_ranges(context, picks_.count(), work_, [&](Range range, std::byte* scratch) {
      gather_picks(picks_, context.buffers, range, element_bytes_, data, context.buffers[output_],
                   reinterpret_cast<int64_t*>(scratch));
    });
  }

 private:
  BoundInput data_;
  Picks picks_;
  ValueId output_;
  int64_t element_bytes_;
  Workload work_;
};

}  // namespace

extern constexpr TunedKernel kGatherKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGather>};
extern constexpr TunedKernel kGatherElementsKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGatherOf<ElementPicks>>};
extern constexpr TunedKernel kGatherNdKernel{
    .traits = {.name = "gather"}, .takes = indexes_whole_bytes, .bind = bind_as<BoundGatherOf<TuplePicks>>};

}  // namespace npurt::cpu
