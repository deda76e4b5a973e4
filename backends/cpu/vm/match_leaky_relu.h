// Finds a leaky ReLU, or one with a slope for each channel, in bytecode.
#pragma once

#include <optional>
#include <vector>

#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

// Instructions.
struct LeakyRelu {
  int x;
  int slope;
};

// The instruction behind an operand's broadcasts.
inline int unbroadcast_operand(const std::vector<dvm::Instruction>& code, int instruction, int index) {
  int value = code[instruction].operands[index];
  while (code[value].opcode == dvm::Opcode::kBroadcast) value = code[value].operands[0];
  return value;
}

// Where `value` is select(x < 0, x * slope, x).
inline std::optional<LeakyRelu> match_leaky_relu(const std::vector<dvm::Instruction>& code, int value) {
  using dvm::Opcode;
  if (code[value].opcode != Opcode::kSelect) return std::nullopt;
  const auto operand = [&](int instruction, int index) {
    return unbroadcast_operand(code, instruction, index);
  };
  const int test = operand(value, 0);
  const int scaled = operand(value, 1);
  const int x = operand(value, 2);
  if (code[test].opcode != Opcode::kLess || code[scaled].opcode != Opcode::kMul || operand(test, 0) != x ||
      operand(scaled, 0) != x)
    return std::nullopt;
  const dvm::Instruction& zero = code[operand(test, 1)];
  if (zero.opcode != Opcode::kFull || zero.immediate != 0) return std::nullopt;
  return LeakyRelu{x, operand(scaled, 1)};
}

}  // namespace npurt::cpu
