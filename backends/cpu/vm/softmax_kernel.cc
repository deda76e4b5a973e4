#include "backends/cpu/vm/softmax_kernel.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <span>
#include <utility>

#include "backends/cpu/carver.h"
#include "backends/cpu/vm/loop_nest.h"
#include "backends/cpu/vm/simd/softmax_rows.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

constexpr int64_t kLineFloats = 16;
// Its weights stay in the second-level cache.
constexpr int64_t kLongestStagedRow = int64_t{1} << 15;

struct SoftmaxLine {
  Opcode opcode;
  int first = -1;
  int second = -1;
  double mark = 0;
};

constexpr SoftmaxLine kSoftmaxCode[]{{Opcode::kLoad},         {Opcode::kReduceMax, 0},
                                     {Opcode::kSub, 0, 1},    {Opcode::kExp, 2, -1, dvm::kSoftmaxWeight},
                                     {Opcode::kReduceSum, 3}, {Opcode::kReciprocal, 4},
                                     {Opcode::kMul, 3, 5},    {Opcode::kStore, 6}};

constexpr SoftmaxLine kLogSoftmaxCode[]{{Opcode::kLoad},      {Opcode::kReduceMax, 0}, {Opcode::kSub, 0, 1},
                                        {Opcode::kExp, 2},    {Opcode::kReduceSum, 3}, {Opcode::kLog, 4},
                                        {Opcode::kSub, 2, 5}, {Opcode::kStore, 6}};

bool is_just(const dvm::Program& program, std::span<const SoftmaxLine> code) {
  return program.spaces.size() == 2 &&
         std::ranges::equal(
             program.code, code, [](const dvm::Instruction& instruction, const SoftmaxLine& line) {
               return instruction.opcode == line.opcode && instruction.dtype == DType::kF32 &&
                      instruction.operands[0] == line.first && instruction.operands[1] == line.second &&
                      instruction.immediate == line.mark;
             });
}

class BoundSoftmax : public BoundKernel {
 public:
  BoundSoftmax(LoopNest nest, bool gives_logarithm, Isa isa, int threads)
      : nest_(std::move(nest)),
        function_(softmax_function(gives_logarithm, isa)),
        sum_(Opcode::kReduceSum, DType::kF32, SumOf::kTerms, isa) {
    const int64_t elements = checked_mul(nest_.rows, nest_.columns[1]);
    flops = checked_mul(elements, std::ssize(kSoftmaxCode));
    work_ = Workload::mapped(elements).fine(threads);
    const int64_t length = nest_.columns[1];
    may_stream_ = nest_.overflows_cache && !gives_logarithm && length <= kLongestStagedRow &&
                  length % kLineFloats == 0 && nest_.addresses.back().row_stride % kLineFloats == 0;
    Carver counter(nullptr);
    carve(counter);
    scratch_bytes = counter.bytes();
  }

  void run(const RunContext& context) override {
    const LoopNest::Address& in = nest_.addresses.front();
    const LoopNest::Address& out = nest_.addresses.back();
    const auto row_of = [&](const LoopNest::Address& address, int64_t row) {
      return reinterpret_cast<float*>(context.buffers[address.buffer]) + address.offset +
             address.rows.offset(row);
    };
    share_ranges(context, nest_.rows, work_, [&](Range rows, std::byte* scratch) {
      Carver memory(scratch);
      const Scratch own = carve(memory);
      while (rows.size() > 0) {
        const int64_t count = std::min(rows.size(), nest_.inner_rows - rows.begin % nest_.inner_rows);
        float* results = row_of(out, rows.begin);
        const bool streams =
            may_stream_ && reinterpret_cast<uintptr_t>(results) % (kLineFloats * sizeof(float)) == 0;
        function_({row_of(in, rows.begin), in.row_stride, results, out.row_stride, count, nest_.columns[1],
                   sum_, own.totals, streams ? own.weights : nullptr});
        rows.begin += count;
      }
      if (may_stream_) hwy::FlushStream();
    });
  }

 private:
  struct Scratch {
    float* totals;
    float* weights;
  };

  Scratch carve(Carver& memory) const {
    const int64_t length = nest_.columns[1];
    const int64_t rows = softmax_group_rows(length);
    return {memory.take<float>(rows * RowReduction::totals_for(length)),
            memory.take<float>(may_stream_ ? rows * length : 0)};
  }

  LoopNest nest_;
  SoftmaxFunction function_;
  RowReduction sum_;
  Workload work_{};
  bool may_stream_ = false;
};

}  // namespace

Bound bind_softmax(const Schedule& schedule, const BindContext& context) {
  const bool gives_logarithm = is_just(schedule.program, kLogSoftmaxCode);
  if (!gives_logarithm && !is_just(schedule.program, kSoftmaxCode)) return nullptr;
  LoopNest nest = make_loop_nest(schedule, context.symbols, false);
  const auto is_dense = [](const LoopNest::Address& address) {
    return address.columns.is_linear() && address.columns.inner_stride() == 1;
  };
  // The interpreter is half as quick on a long row, but can share one among threads.
  const bool leaves_threads_idle =
      2 * nest.rows < context.threads && !Workload::mapped(nest.columns[1] / 4).is_serial();
  if (nest.columns[1] < kShortestSoftmaxRow || !std::ranges::all_of(nest.addresses, is_dense) ||
      leaves_threads_idle)
    return nullptr;
  return std::make_unique<BoundSoftmax>(std::move(nest), gives_logarithm, schedule.isa, context.threads);
}

}  // namespace npurt::cpu
