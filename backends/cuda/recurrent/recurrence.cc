// Lstm, Gru and Rnn. A length that is out of range is reported when the queue finishes.
#include "backends/cuda/recurrent/recurrence.h"

#include <array>
#include <optional>

#include "backends/cuda/kernel_arguments.h"
#include "graph/op_def.h"
#include "graph/ops/operand_checks.h"

namespace npurt::cuda {
namespace {

using Cell = RecurrenceProblem::Cell;

constexpr size_t kLengths = 3;

Cell cell_of(const Node& node) {
  if (node.op->name != "Gru") return node.op->name == "Lstm" ? Cell::kLstm : Cell::kRnn;
  return node.attributes.integer("linear_before_reset") != 0 ? Cell::kGru : Cell::kGruResetFirst;
}

GateActivation activation_of(const Attributes& attributes, int index) {
  return {gate_function(attributes, index), static_cast<float>(attributes.reals("alphas")[index]),
          static_cast<float>(attributes.reals("betas")[index])};
}

void bind_recurrence(StepLaunches& step) {
  const Attributes& attributes = step.node().attributes;
  const Operand x = step.input(0);
  const Shape sizes = step.result_sizes();
  const std::optional<Place> lengths = optional_input(step, kLengths);
  const Cell cell = cell_of(step.node());
  const bool is_lstm = cell == Cell::kLstm;
  const RecurrenceProblem problem{
      .cell = cell,
      .gates = static_cast<int>(x.sizes[2] / sizes[2]),
      .steps = checked_int(step, sizes[0], "steps"),
      .batch = checked_int(step, sizes[1], "items"),
      .size = static_cast<int>(sizes[2]),
      .is_reversed = attributes.integer("reverse") != 0,
      .couples_gates = is_lstm && attributes.integer("input_forget") != 0,
      .clip = static_cast<float>(attributes.real("clip")),
      .cell_clip = is_lstm ? static_cast<float>(attributes.real("cell_clip")) : 0,
      .f = activation_of(attributes, 0),
      .g = activation_of(attributes, 1),
      .h = activation_of(attributes, 2),
      .length_element = element_of(lengths ? lengths->dtype : DType::kI32),
      .length_text = fault_text(step, fmt::format("a length is not within the {} steps", sizes[0])),
      .fault = step.queue().fault()};
  step.flops = 2 * element_count(x.sizes) * sizes[2];
  add_launch(
      step, recur, problem,
      {{&RecurrenceProblem::x, x.place},
       {&RecurrenceProblem::weights, step.input(1).place},
       {&RecurrenceProblem::first_hidden, optional_input(step, 2)},
       {&RecurrenceProblem::lengths, lengths},
       {&RecurrenceProblem::first_cell, is_lstm ? optional_input(step, 4) : std::nullopt},
       {&RecurrenceProblem::extras, optional_input(step, is_lstm ? 5 : 4)},
       {&RecurrenceProblem::y, output_place(step, 0)},
       {&RecurrenceProblem::last_hidden, output_place(step, 1)},
       {&RecurrenceProblem::last_cell, is_lstm ? std::optional(output_place(step, 2)) : std::nullopt},
       {&RecurrenceProblem::between_phases, step.workspace.add(DType::kF32, {sizes[1], 2, sizes[2]}).place}});
}

Refusal unless_recurrence(const Graph& graph, const Node& node) {
  // In float32 they would now and then round to another point of the grid.
  if (cell_of(node) == Cell::kLstm &&
      !(node.attributes.reals("hidden_grid").empty() && node.attributes.reals("cell_grid").empty()))
    return "with quantized states";
  if (node.input(kLengths) != kNoValue && !is_element(graph.dtype(node.inputs[kLengths])))
    return "with lengths narrower than a byte";
  return unless_float32(graph, node, {0, 1, 2, 4, 5});
}

constexpr OpKernel recurring(std::string_view op) {
  return {.op = op,
          .refusal = unless_recurrence,
          .traits = {.name = "recurrence"},
          .bind = bind_recurrence,
          .names_node = true};
}

constexpr OpKernel kKernels[]{recurring("Lstm"), recurring("Gru"), recurring("Rnn")};

}  // namespace

OpKernels recurrence_kernels() { return kKernels; }

}  // namespace npurt::cuda
