#include "backends/cuda/attention/row_moves.h"

#include <algorithm>
#include <array>

#include "backends/cuda/op_kernels.h"
#include "fusion/internal_ops.h"
#include "graph/ops/nn/rotary.h"

namespace npurt::cuda {
namespace {

using Range = std::pair<const char*, const char*>;

Range range_of(const RowMove& move, const RowMove::View& view) {
  Range range{view.data, view.data};
  if (view.data == nullptr) return range;
  for (int axis = 0; axis < RowMove::kAxes; ++axis) {
    const Long reach = (move.sizes[axis] - 1) * view.strides[axis] * simt::bytes_of(view.type);
    (reach < 0 ? range.first : range.second) += reach;
  }
  range.second += simt::bytes_of(view.type);
  return range;
}

bool writes_into(const RowMove& writer, const RowMove& other) {
  const Range written = range_of(writer, writer.target);
  const Range padding{
      reinterpret_cast<const char*>(other.padding),
      reinterpret_cast<const char*>(other.padding + (other.padding != nullptr ? other.sizes[1] : 0))};
  const std::array used{range_of(other, other.source), range_of(other, other.target),
                        range_of(other, other.cos), range_of(other, other.sin), padding};
  return std::ranges::any_of(
      used, [&](const Range& range) { return range.first < written.second && written.first < range.second; });
}

// An axis of 1 before the last keeps the first two where they are.
Shape on_all_axes(Shape numbers, size_t rank, int64_t neutral) {
  numbers.insert(numbers.begin(), rank - numbers.size(), neutral);
  numbers.resize(std::max<size_t>(rank, 3), neutral);
  numbers.insert(numbers.end() - 1, RowMove::kAxes - numbers.size(), neutral);
  return numbers;
}

struct Operands {
  Shape sizes;
  Place source;
  Place target;
  int first_table = -1;  // The input that is the cosines, where it turns the rows.
  std::optional<Place> padding;
  int64_t capacity = 0;
};

void add_move(StepLaunches& step, const Operands& operands) {
  // A row that is turned needs the last axis.
  const size_t rank =
      operands.first_table >= 0 ? std::max<size_t>(operands.sizes.size(), 3) : operands.sizes.size();
  RowMove move{.capacity = operands.capacity};
  std::ranges::copy(on_all_axes(operands.sizes, rank, 1), move.sizes);
  std::vector<std::pair<RowMove::View RowMove::*, Place>> views{{&RowMove::source, operands.source},
                                                                {&RowMove::target, operands.target}};
  if (operands.first_table >= 0) {
    views.emplace_back(&RowMove::cos, step.input(operands.first_table).place);
    views.emplace_back(&RowMove::sin, step.input(operands.first_table + 1).place);
    const RotaryMode mode = rotary_mode(step.node().attributes);
    const auto half = static_cast<int>(operands.sizes.back() / 2);
    move.target_apart =
        mode == RotaryMode::kInterleave ? 1 : (mode == RotaryMode::kQuarter ? half / 2 : half);
    move.apart = mode == RotaryMode::kInterleaveHalf ? 1 : move.target_apart;
  } else if (move.sizes[RowMove::kAxes - 1] % 16 == 0) {
    move.apart = move.target_apart = 8;
  }
  move.run = move.target_apart == 1 || move.target_apart % 8 == 0 ? 8 : 1;
  for (const auto& [view, place] : views) {
    (move.*view).type = simt::type_of(place.dtype);
    std::ranges::copy(on_all_axes(place.strides, rank, 0), (move.*view).strides);
  }
  step.add_deferring([=, padding = operands.padding](const RunContext& context, CudaQueue& queue) mutable {
    for (const auto& [view, place] : views) (move.*view).data = as_chars(place.start(context));
    move.padding = reinterpret_cast<const Long*>(start_of(padding, context));
    queue.defer(move);
  });
}

Refusal unless_movable_rows(const Graph& graph, const Node& node) {
  const Dims& dims = graph.dims(node.outputs[0]);
  const DType dtype = graph.dtype(node.outputs[0]);
  if (dims.size() > RowMove::kAxes) return "over more than five axes";
  if (!dims.back().is_constant() || dims.back().constant() > INT32_MAX / 2)
    return "on rows of an open length";
  if (node.op->name == "Rotary") return unless_floats(graph, node);
  return dtype_bits(dtype) <= 32 ? "" : fmt::format("on {}", dtype_name(dtype));
}

void bind_rotary(StepLaunches& step) {
  step.add_with_epilogue({.strided = true, .converts = true}, [&](const simt::SplitEpilogue& split) {
    add_move(step, {.sizes = step.result_sizes(),
                    .source = step.input(0).place,
                    .target = split.target.place,
                    .first_table = 1});
    return true;
  });
}

void bind_append(StepLaunches& step) {
  const Operand cache = step.input(0);
  const Operand entries = step.input(1);
  add_move(step,
           {.sizes = entries.sizes,
            .source = entries.place,
            .target = {step.node().outputs[0], cache.place.dtype, 0, dense_strides(step.result_sizes())},
            .first_table = step.node().inputs.size() > 3 ? 3 : -1,
            .padding = step.input(2).place,
            .capacity = cache.sizes[0]});
}

constexpr OpKernel kKernels[]{
    {"Rotary", unless_movable_rows, on_strides("rotary", 0), bind_rotary},
    {.op = "Concat",
     .refusal = unless_movable_rows,
     .traits = {.name = "cache_append", .strided_inputs = true},
     .bind = bind_append,
     .is_for = is_append},
};

}  // namespace

OpKernels row_move_kernels() { return kKernels; }

bool are_independent(const RowMove& a, const RowMove& b) { return !writes_into(a, b) && !writes_into(b, a); }

}  // namespace npurt::cuda
