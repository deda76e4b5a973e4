// Rotary embedding in every mode, on any strides.
#include <array>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/rotary.h"

namespace npurt::cpu {
namespace {

// A block's results stay in the first-level cache until the epilogue takes them.
constexpr int64_t kBlockElements = 4096;

struct Row {
  const float* data;
  int64_t stride;
};

// Always inlined, so that the call with strides of 1 is vectorised.
[[gnu::always_inline]] inline void turn_row(RotaryMode mode, int64_t width, Row x, Row cos, Row sin,
                                            float* __restrict y) {
  for_each_pair(
      mode, width, [=](int64_t a, int64_t b, int64_t i, int64_t j) __attribute__((always_inline)) {
        const float first = x.data[a * x.stride];
        const float second = x.data[b * x.stride];
        y[i] = first * cos.data[i * cos.stride] - second * sin.data[i * sin.stride];
        y[j] = second * cos.data[j * cos.stride] + first * sin.data[j * sin.stride];
      });
}

class BoundRotary : public BoundKernel {
 public:
  BoundRotary(const PreparedStep& step, const BindContext& context, const Shape& output)
      : mode_(rotary_mode(step.node().attributes)),
        width_(output.back()),
        rows_(element_count(output) / width_),
        blocks_(Cut::at_most(rows_, ceil_div(kBlockElements, width_))),
        panels_(ceil_div(width_, kBlock)),
        epilogue_(*step.schedule, context.symbols, {rows_, panels_, false}, false) {
    for (size_t index = 0; index < operands_.size(); ++index) {
      Operand& operand = operands_[index];
      operand.input = step.input(index, context);
      operand.input.raise_rank(output.size());
      for (size_t axis = 0; axis + 1 < output.size(); ++axis)
        operand.rows.push(output[axis], operand.input.strides[axis]);
    }
    flops = checked_mul(3 * width_, rows_);
    scratch_bytes = epilogue_.scratch_bytes(blocks_.longest(), panels_);
  }

  void run(const RunContext& context) override {
    share(context, blocks_.blocks, Workload::mapped(rows_ * width_), [&](int64_t block, std::byte* scratch) {
      const Epilogue::Region region{0, blocks_.first(block), blocks_.size(block), 0, panels_};
      const Panels<float> result = epilogue_.output(region, context.buffers, scratch).target;
      for (int64_t row = 0; row < region.rows; ++row)
        turn(context.buffers, region.first_row + row, result.at(row, 0).data);
      epilogue_.finish(region, context.buffers, scratch);
    });
  }

 private:
  struct Operand {
    Row at(std::byte* const* buffers, int64_t row) const {
      return {input.data(buffers) + rows.offset(row), input.strides.back()};
    }

    BoundInput input;
    Walk rows;
  };

  void turn(std::byte* const* buffers, int64_t row, float* y) const {
    const Row x = operands_[0].at(buffers, row);
    const Row cos = operands_[1].at(buffers, row);
    const Row sin = operands_[2].at(buffers, row);
    if (x.stride == 1 && cos.stride == 1 && sin.stride == 1) {
      turn_row(mode_, width_, {x.data, 1}, {cos.data, 1}, {sin.data, 1}, y);
    } else {
      turn_row(mode_, width_, x, cos, sin, y);
    }
  }

  RotaryMode mode_;
  int64_t width_;
  int64_t rows_;
  Cut blocks_;  // Of rows.
  int64_t panels_;
  Epilogue epilogue_;
  std::array<Operand, 3> operands_;
};

Bound bind_rotary(const PreparedStep& step, const BindContext& context) {
  return std::make_unique<BoundRotary>(step, context, step.base_sizes(step.node().outputs[0], context));
}

}  // namespace

extern constexpr TunedKernel kRotaryKernel{
    .traits = on_strides("rotary"), .takes = is_f32, .bind = bind_rotary};

}  // namespace npurt::cpu
