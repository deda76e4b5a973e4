#include "backends/cuda/integer/match_requantization.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace npurt::cuda {
namespace {

using dvm::Opcode;
using Kind = Requantization::Op;

bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// Walks from the store back to the result.
class Matcher {
 public:
  explicit Matcher(const simt::BoundProgram& program) : program_(program), code_(program.code) {}

  std::optional<RequantizingEpilogue> run() && {
    if (std::ranges::count(code_, Opcode::kStore, &dvm::Instruction::opcode) != 1) return std::nullopt;
    const dvm::Instruction& store = *std::ranges::find(code_, Opcode::kStore, &dvm::Instruction::opcode);
    if (!is_dense(store)) return std::nullopt;
    found_.target = program_.places[store.address];
    for (int value = store.operands[0]; code_[value].opcode != Opcode::kResult;) {
      if (found_.chain.count == Requantization::kMostSteps) return std::nullopt;
      value = take(code_[value]);
      if (value < 0) return std::nullopt;
    }
    std::reverse(found_.chain.steps, found_.chain.steps + found_.chain.count);
    return std::move(found_);
  }

 private:
  bool is_dense(const dvm::Instruction& access) const {
    return simt::Operand{program_.axes, program_.places[access.address]}.is_dense();
  }

  bool is_number(int value) const { return value >= 0 && code_[value].opcode == Opcode::kFull; }

  int add_step(Kind op, int operand, double number = 0) {
    found_.chain.steps[found_.chain.count++] = {op, static_cast<float>(number)};
    return operand;
  }

  // Returns the operand through which the chain goes on, or -1.
  int take(const dvm::Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    int a = instruction.operands[0];
    int b = instruction.operands[1];
    if (opcode == Opcode::kCast && is_byte(instruction.dtype) && code_[a].dtype == DType::kF32)
      return add_step(instruction.dtype == DType::kI8 ? Kind::kToInt8 : Kind::kToUint8, a);
    if (instruction.dtype != DType::kF32) return -1;
    if (opcode == Opcode::kCast) return is_byte(code_[a].dtype) ? a : -1;
    if (opcode == Opcode::kRound) return add_step(Kind::kRound, a);
    if ((opcode == Opcode::kAdd || opcode == Opcode::kMul) && is_number(a)) std::swap(a, b);
    if (opcode == Opcode::kAdd && !is_number(b)) {
      if (take_residual(b)) return add_step(Kind::kAddResidual, a);
      return take_residual(a) ? add_step(Kind::kAddResidual, b) : -1;
    }
    if (!is_number(b)) return -1;
    const double number = code_[b].immediate;
    switch (opcode) {
      case Opcode::kAdd:
        return add_step(Kind::kAdd, a, number);
      case Opcode::kSub:
        return add_step(Kind::kAdd, a, -number);
      case Opcode::kMul:
        return add_step(Kind::kMul, a, number);
      case Opcode::kDiv:
        return add_step(Kind::kDiv, a, number);
      case Opcode::kMaximum:
        return add_step(Kind::kMax, a, number);
      case Opcode::kMinimum:
        return add_step(Kind::kMin, a, number);
      default:
        return -1;
    }
  }

  bool take_residual(int value) {
    const auto peel = [&](Opcode opcode, float neutral) {
      const dvm::Instruction& instruction = code_[value];
      if (instruction.opcode != opcode || !is_number(instruction.operands[1])) return neutral;
      value = instruction.operands[0];
      return static_cast<float>(code_[instruction.operands[1]].immediate);
    };
    const float scale = peel(Opcode::kMul, 1);
    const float zero_point = peel(Opcode::kSub, 0);
    if (code_[value].opcode == Opcode::kCast && is_byte(code_[code_[value].operands[0]].dtype))
      value = code_[value].operands[0];
    if (found_.residual || code_[value].opcode != Opcode::kLoad || !is_dense(code_[value])) return false;
    found_.residual = program_.places[code_[value].address];
    found_.chain.residual_type = simt::type_of(found_.residual->dtype);
    found_.chain.residual_zero_point = zero_point;
    found_.chain.residual_scale = scale;
    return true;
  }

  const simt::BoundProgram& program_;
  const std::vector<dvm::Instruction>& code_;
  RequantizingEpilogue found_;
};

}  // namespace

std::optional<RequantizingEpilogue> match_requantization(const simt::BoundProgram& epilogue) {
  return Matcher(epilogue).run();
}

}  // namespace npurt::cuda
