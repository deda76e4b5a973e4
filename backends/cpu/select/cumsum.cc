// CumSum. Each line is summed in order, as by the reference, so the speed comes from taking several at once.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/select/simd/running_sums.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "graph/ops/iteration.h"

namespace npurt::cpu {
namespace {

// So many additions are under way at once.
constexpr int64_t kInterleavedRows = 4;
// The sums of so many columns stay in the first-level cache.
constexpr int64_t kSummedColumns = 1024;
// Tasks take whole multiples of so many columns, so that few cache lines have two writers.
constexpr int64_t kColumnsPerUnit = 128;

template <int64_t kRows, typename T>
void sum_rows(const T* x, T* y, int64_t row_stride, int64_t length, int64_t step) {
  RunningSum<T> sums[kRows] = {};
  for (int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < kRows; ++row) {
      const int64_t at = row * row_stride + i * step;
      y[at] = static_cast<T>(sums[row] += x[at]);
    }
  }
}

template <typename T>
class BoundCumSum : public BoundKernel {
 public:
  BoundCumSum(const PreparedStep& step, const BindContext& context)
      : input_(step.input(0, context)),
        around_(input_.sizes, step.node().axis()),
        output_(step.node().outputs[0]),
        is_exclusive_(step.node().attributes.integer("exclusive") != 0),
        is_reversed_(step.node().attributes.integer("reverse") != 0),
        sum_columns_(column_sums<T>(step.isa)),
        units_per_item_(ceil_div(around_.inner, kColumnsPerUnit)),
        work_(Workload::scanned(element_count(input_.sizes)).coarse(context.threads)) {
    // In bands under a page wide, each core's prefetcher would take the other's cache lines.
    work_ = work_.at_most(around_.outer * ceil_div(around_.inner, kSummedColumns));
    scratch_bytes = std::min(around_.inner, kSummedColumns) * sizeof(RunningSum<T>);
  }

  void run(const RunContext& context) override {
    const int64_t step = is_reversed_ ? -around_.inner : around_.inner;
    const int64_t start = is_reversed_ ? (around_.size - 1) * around_.inner : 0;
    const T* x = input_.data<T>(context.buffers) + start;
    T* y = reinterpret_cast<T*>(context.buffers[output_]) + start;
    // An exclusive sum is a zero, and then an inclusive one that lacks its last element.
    const int64_t length = around_.size - (is_exclusive_ ? 1 : 0);
    const int64_t shift = is_exclusive_ && length > 0 ? step : 0;
    share_ranges(context, around_.outer * units_per_item_, work_, [&](Range units, std::byte* scratch) {
      for (int64_t unit = units.begin; unit < units.end;) {
        if (around_.inner == 1) {
          const int64_t at = unit * around_.size;
          const int64_t rows = units.end - unit >= kInterleavedRows ? kInterleavedRows : 1;
          for (int64_t row = 0; row < rows && is_exclusive_; ++row) y[at + row * around_.size] = 0;
          const auto sum = rows == 1 ? sum_rows<1, T> : sum_rows<kInterleavedRows, T>;
          sum(x + at, y + at + shift, around_.size, length, step);
          unit += rows;
        } else {
          const int64_t column = unit % units_per_item_ * kColumnsPerUnit;
          const int64_t at = around_.at(unit / units_per_item_, 0, column);
          const int64_t columns =
              std::min({kSummedColumns, around_.inner - column, (units.end - unit) * kColumnsPerUnit});
          if (is_exclusive_) std::fill_n(y + at, columns, 0);
          sum_columns_(x + at, y + at + shift, length, step, columns,
                       reinterpret_cast<RunningSum<T>*>(scratch));
          unit += ceil_div(columns, kColumnsPerUnit);
        }
      }
    });
  }

 private:
  BoundInput input_;
  AroundAxis around_;
  ValueId output_;
  bool is_exclusive_;
  bool is_reversed_;
  ColumnSums<T> sum_columns_;
  int64_t units_per_item_;
  Workload work_;
};

bool has_running_sums(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kI32;
}

Bound bind_cumsum(const PreparedStep& step, const BindContext& context) {
  const DType dtype = step.plan.graph.dtype(step.node().inputs[0]);
  if (dtype == DType::kF32) return bind_as<BoundCumSum<float>>(step, context);
  return dtype == DType::kI64 ? bind_as<BoundCumSum<uint64_t>>(step, context)
                              : bind_as<BoundCumSum<uint32_t>>(step, context);
}

}  // namespace

extern constexpr TunedKernel kCumSumKernel{
    .traits = {.name = "cumsum"}, .takes = has_running_sums, .bind = bind_cumsum};

}  // namespace npurt::cpu
