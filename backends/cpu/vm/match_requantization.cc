#include "backends/cpu/vm/match_requantization.h"

#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "fusion/internal_ops.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;
using Residual = Requantization::Residual;

bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// Walks from a value back through a step's nodes, and past their views. A move that does not match stays
// where it is.
class Cursor {
 public:
  Cursor(const Graph& graph, const Step& step, ValueId value) : graph_(&graph), step_(&step), value_(value) {
    for (auto index = step.nodes.rbegin(); index != step.nodes.rend() && node_ == nullptr; ++index) {
      const Node& node = graph.nodes[*index];
      if (node.outputs[0] != value_) continue;
      if (node.op->is_view() || node.op == &kCopyOp) {
        value_ = node.inputs[0];
      } else {
        node_ = &node;
      }
    }
  }

  DType dtype() const { return graph_->dtype(value_); }
  Cursor operand(int index) const { return {*graph_, *step_, node_->inputs[index]}; }
  bool is_result() const { return node_ == &graph_->nodes[step_->node] && dtype() == DType::kF32; }
  bool is_loaded() const { return node_ == nullptr && product(graph_->dims(value_)) != 1; }
  bool is(Opcode opcode) const {
    return node_ != nullptr && node_->op->kind == OpKind::kElementwise && dvm::opcode_of(*node_) == opcode &&
           dtype() == DType::kF32;
  }

  // Moves past an operation with a finite number on either side, and returns that.
  float past(Opcode opcode, float neutral) {
    for (int side = 1; is(opcode) && side >= 0; --side) {
      if (const std::optional<float> found = operand(side).number()) {
        *this = operand(1 - side);
        return *found;
      }
    }
    return neutral;
  }

  // Moves past a Quantize to bytes, and without a division also past the bounds before it.
  std::optional<ByteRounding> past_quantize(float& divisor) {
    const std::optional<Dequantization> grid = grid_of(dvm::kQuantizeOp);
    if (!grid || !is_byte(dtype()) || node_->attributes.integer("precision") != 0 ||
        grid->zero_point != std::floor(grid->zero_point) || std::abs(grid->zero_point) > 255)
      return std::nullopt;
    const float least = (dtype() == DType::kI8 ? -128.0F : 0.0F) - grid->zero_point;
    ByteRounding rounding{grid->zero_point, least, least + 255};
    *this = operand(0);
    divisor = grid->scale;
    if (divisor != 1) return rounding;
    rounding.highest = std::clamp(past(Opcode::kMinimum, least + 255), least, least + 255);
    rounding.lowest = std::clamp(past(Opcode::kMaximum, least), least, least + 255);
    return rounding;
  }

  // Moves past a Dequantize of bytes.
  std::optional<Dequantization> past_dequantize() {
    const std::optional<Dequantization> grid = grid_of(dvm::kDequantizeOp);
    if (!grid || !is_byte(operand(0).dtype())) return std::nullopt;
    *this = operand(0);
    return grid;
  }

 private:
  std::optional<float> number() const {
    const StoredTensor* constant = graph_->values[value_].constant.get();
    if (constant == nullptr || dtype() != DType::kF32 || element_count(constant->desc.base_sizes) != 1)
      return std::nullopt;
    const auto found = static_cast<float>(load_double(DType::kF32, constant->data, 0));
    return std::isfinite(found) ? std::optional(found) : std::nullopt;
  }

  // Where this is an `op` with one finite scale and zero point.
  std::optional<Dequantization> grid_of(const OpDef& op) const {
    if (node_ == nullptr || node_->op != &op) return std::nullopt;
    const std::optional<float> scale = operand(1).number();
    const std::optional<float> zero_point = node_->input(2) == kNoValue ? 0.0F : operand(2).number();
    return scale && zero_point ? std::optional(Dequantization{*zero_point, *scale}) : std::nullopt;
  }

  const Graph* graph_;
  const Step* step_;
  ValueId value_;
  const Node* node_ = nullptr;  // Null where the value comes from outside the step.
};

// Moves past the addition of dequantized bytes, or of floats and their factor.
void take_residual(Cursor& sum, Requantization& steps) {
  for (int side = 0; side < 2 && sum.is(Opcode::kAdd); ++side) {
    Cursor term = sum.operand(side);
    std::optional<Dequantization> widening = term.past_dequantize();
    if (!widening) widening = Dequantization{.scale = term.past(Opcode::kMul, 1)};
    if (!term.is_loaded()) continue;
    steps.residual = term.dtype() == DType::kF32
                         ? Residual::kFloats
                         : (term.dtype() == DType::kI8 ? Residual::kSigned : Residual::kUnsigned);
    steps.residual_widening = *widening;
    sum = sum.operand(1 - side);
    return;
  }
}

}  // namespace

std::optional<RequantizingProgram> match_requantization(const Plan& plan, const Step& step) {
  const std::vector<dvm::Instruction>& code = step.program->code;
  if (step.kind != Step::Kind::kTuned ||
      std::ranges::count(code, Opcode::kStore, &dvm::Instruction::opcode) != 1)
    return std::nullopt;
  RequantizingProgram found{.target = code.back().address};
  Requantization& steps = found.steps;
  Cursor value(plan.graph, step, plan.graph.nodes[step.nodes.back()].outputs[0]);
  steps.last_rounding = value.past_quantize(steps.divisor);
  take_residual(value, steps);
  if (const std::optional<Dequantization> widening = value.past_dequantize()) {
    float divisor = 1;
    steps.widening = *widening;
    steps.first_rounding = value.past_quantize(divisor);
    if (!steps.first_rounding || divisor != 1) return std::nullopt;
  }
  steps.factor = value.past(Opcode::kMul, 1);
  if (!value.is_result() || !(steps.last_rounding || steps.first_rounding)) return std::nullopt;
  if (steps.residual != Residual::kNone)
    found.residual = std::ranges::find(code, Opcode::kLoad, &dvm::Instruction::opcode)->address;
  return found;
}

}  // namespace npurt::cpu
