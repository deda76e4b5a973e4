#include "backends/cpu/vm/match_requantization.h"

#include <algorithm>
#include <cmath>

namespace npurt::cpu {
namespace {

using dvm::Instruction;
using dvm::Opcode;
using Residual = Requantization::Residual;

bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// Walks from a value back through its operands. A step that does not match stays where it is.
class Cursor {
 public:
  Cursor(const std::vector<Instruction>& code, int value) : code_(&code), value_(value) {}

  const Instruction& here() const { return (*code_)[value_]; }
  Cursor operand(int index) const { return {*code_, here().operands[index]}; }
  bool is(Opcode opcode) const { return here().opcode == opcode && here().dtype == DType::kF32; }

  // Steps over an operation with a finite number, and returns that.
  float number(Opcode opcode, float neutral) {
    const bool commutes = opcode != Opcode::kSub && opcode != Opcode::kDiv;
    for (int side = 1; is(opcode) && side >= (commutes ? 0 : 1); --side) {
      const auto found = static_cast<float>(operand(side).here().immediate);
      if (!operand(side).is(Opcode::kFull) || !std::isfinite(found)) continue;
      *this = operand(1 - side);
      return found;
    }
    return neutral;
  }

  // From bytes that are cast from floats.
  std::optional<ByteRounding> rounding() {
    if (here().opcode != Opcode::kCast || !is_byte(here().dtype)) return std::nullopt;
    Cursor before = operand(0);
    const float zero_point = before.number(Opcode::kAdd, 0);
    if (!before.is(Opcode::kRound) || zero_point != std::floor(zero_point) || std::abs(zero_point) > 255)
      return std::nullopt;
    const float least = (here().dtype == DType::kI8 ? -128.0F : 0.0F) - zero_point;
    *this = before.operand(0);
    const float highest = std::clamp(number(Opcode::kMinimum, least + 255), least, least + 255);
    return ByteRounding{zero_point, std::clamp(number(Opcode::kMaximum, least), least, least + 255), highest};
  }

  // Ends on the bytes, where the floats are cast from some.
  Dequantization widening() {
    const float scale = number(Opcode::kMul, 1);
    const float zero_point = number(Opcode::kSub, 0);
    if (is(Opcode::kCast) && is_byte(operand(0).here().dtype)) *this = operand(0);
    return {zero_point, scale};
  }

 private:
  const std::vector<Instruction>* code_;
  int value_;
};

void take_residual(Cursor& sum, RequantizingProgram& found) {
  for (int side = 0; side < 2 && sum.is(Opcode::kAdd); ++side) {
    Cursor term = sum.operand(side);
    const Dequantization widening = term.widening();
    const DType dtype = term.here().dtype;
    if (term.here().opcode != Opcode::kLoad) continue;
    found.residual = term.here().address;
    found.steps.residual = dtype == DType::kF32
                               ? Residual::kFloats
                               : (dtype == DType::kI8 ? Residual::kSigned : Residual::kUnsigned);
    found.steps.residual_widening = widening;
    sum = sum.operand(1 - side);
    return;
  }
}

}  // namespace

std::optional<RequantizingProgram> match_requantization(const dvm::Program& program) {
  const std::vector<Instruction>& code = program.code;
  if (std::ranges::count(code, Opcode::kStore, &Instruction::opcode) != 1 ||
      code.back().opcode != Opcode::kStore)
    return std::nullopt;
  RequantizingProgram found{.target = code.back().address};
  Requantization& steps = found.steps;
  Cursor value(code, code.back().operands[0]);
  steps.last_rounding = value.rounding();
  steps.divisor = value.number(Opcode::kDiv, 1);
  take_residual(value, found);
  Cursor bytes = value;
  steps.widening = bytes.widening();
  steps.first_rounding = bytes.rounding();
  if (steps.first_rounding) value = bytes;
  steps.factor = value.number(Opcode::kMul, 1);
  const bool has_known_target =
      steps.last_rounding || (steps.first_rounding && code.back().dtype == DType::kF32);
  return has_known_target && value.is(Opcode::kResult) ? std::optional(found) : std::nullopt;
}

}  // namespace npurt::cpu
