#include "backends/cpu/vm/requantizing_kernel.h"

#include <algorithm>

#include "backends/cpu/vm/loop_nest.h"
#include "backends/cpu/vm/vector_kernel.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// Of 16 elements each. What one pass leaves for the next stays in the first-level cache.
constexpr int64_t kMostPassRows = 256;
// With fewer, to start a pass costs more than the VM's tiles do.
constexpr int64_t kLeastPassRows = 16;

bool lies_in_runs_of_16(const LoopNest& nest) {
  const auto is_dense = [](const LoopNest::Address& address) {
    return address.columns.is_linear() && address.columns.inner_stride() == 1 &&
           address.repeats.is_linear() && address.repeats.inner_stride() == 0;
  };
  return nest.columns[0] % kBlock == 0 &&
         std::max(nest.columns[0] / kBlock, nest.inner_rows) >= kLeastPassRows &&
         std::ranges::all_of(nest.addresses, is_dense);
}

// A pass walks down the innermost rows or along the columns, whichever is longer.
class BoundRequantizing : public BoundKernel {
 public:
  BoundRequantizing(const Schedule& schedule, LoopNest nest)
      : program_(*schedule.requantizing),
        nest_(std::move(nest)),
        kernels_(requantize_kernels(schedule.isa)),
        panels_(nest_.columns[0] / kBlock),
        walks_down_(nest_.inner_rows >= panels_),
        pieces_(Cut::at_most(walks_down_ ? nest_.inner_rows : panels_, kMostPassRows, 4)),
        operands_(schedule.program.addresses.size()) {
    for (size_t op = 0; op < schedule.ops.size(); ++op) {
      if (const VmOp& transfer = schedule.ops[op]; transfer.address >= 0)
        operands_[transfer.address] = {&nest_.addresses[nest_.address_of[op]], transfer.element_bytes};
    }
    flops = checked_mul(nest_.rows * nest_.columns[0], std::ssize(schedule.ops));
    scratch_bytes = program_.slots * slot_bytes();
  }

  void run(const RunContext& context) override {
    const int64_t across = walks_down_ ? panels_ : 1;
    const int64_t lines = walks_down_ ? nest_.rows / nest_.inner_rows : nest_.rows;
    const Workload work = Workload::scanned(nest_.rows * nest_.columns[0]);
    share(context, lines * pieces_.blocks * across, work, [&](int64_t unit, std::byte* scratch) {
      const int64_t line = unit / across / pieces_.blocks;
      const Range piece = pieces_.range(unit / across % pieces_.blocks);
      const int64_t row = walks_down_ ? line * nest_.inner_rows + piece.begin : line;
      run_piece(row, (walks_down_ ? unit % across : piece.begin) * kBlock, piece.size(), context.buffers,
                scratch);
    });
  }

 private:
  struct Operand {
    const LoopNest::Address* address;
    int64_t element_bytes;
  };

  int64_t slot_bytes() const { return round_up(pieces_.longest(), 4) * kBlock; }

  void run_piece(int64_t row, int64_t column, int64_t rows, std::byte* const* buffers,
                 std::byte* scratch) const {
    const auto find = [&](RequantizingProgram::Place place) -> Panels<std::byte> {
      if (place.slot >= 0) return {scratch + place.slot * slot_bytes(), kBlock};
      if (place.address < 0) return {};
      const auto [address, bytes] = operands_[place.address];
      return {buffers[address->buffer] + (address->offset + address->rows.offset(row) + column) * bytes,
              (walks_down_ ? address->row_stride : kBlock) * bytes};
    };
    for (const RequantizingProgram::Pass& pass : program_.passes) {
      const PassArgs args{.rows = rows,
                          .source = find(pass.source),
                          .operand = find(pass.operand),
                          .target = find(pass.target),
                          .table = pass.table.empty() ? nullptr : pass.table.data()};
      pass.steps ? kernels_.requantize(*pass.steps, args) : kernels_.look_up(args);
    }
  }

  const RequantizingProgram& program_;
  LoopNest nest_;
  RequantizeKernels kernels_;
  int64_t panels_;
  bool walks_down_;
  Cut pieces_;
  std::vector<Operand> operands_;  // By address.
};

}  // namespace

Bound bind_requantizing(const PreparedStep& step, const BindContext& context) {
  LoopNest nest = make_loop_nest(*step.schedule, context.symbols, false);
  if (!lies_in_runs_of_16(nest)) return bind_vector(step, context);
  return std::make_unique<BoundRequantizing>(*step.schedule, std::move(nest));
}

}  // namespace npurt::cpu
