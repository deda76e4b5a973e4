#include "backends/cpu/vm/spill.h"

#include <algorithm>

namespace npurt::cpu {
namespace {

using dvm::Opcode;

// Dense over the rows and the value's own columns, with room for a float to each element.
int add_address(SpilledProgram& spilled, const dvm::Instruction& value) {
  dvm::Program& program = spilled.program;
  dvm::Address address{kNoValue, floor_div(spilled.bytes, byte_size(value.dtype, 1)),
                       Dims(program.axes.size())};
  const std::vector<int>& columns = program.spaces[value.space];
  Dim count = 1;
  for (int axis = static_cast<int>(program.axes.size()) - 1; axis >= 0; --axis) {
    if (axis >= program.row_axes && !std::ranges::binary_search(columns, axis)) continue;
    address.strides[axis] = count;
    count = count * program.axes[axis];
  }
  spilled.bytes = spilled.bytes + count * int64_t{sizeof(float)};
  program.addresses.push_back(std::move(address));
  return static_cast<int>(program.addresses.size()) - 1;
}

}  // namespace

bool begins_with(const std::vector<int>& columns, const std::vector<int>& first) {
  return std::ranges::mismatch(first, columns).in1 == first.end();
}

std::unique_ptr<const SpilledProgram> spill_broadcasts(const dvm::Program& program) {
  const auto must_spill = [&](const dvm::Instruction& instruction) {
    return instruction.opcode == Opcode::kBroadcast &&
           !begins_with(program.spaces[instruction.space],
                        program.spaces[program.code[instruction.operands[0]].space]);
  };
  if (std::ranges::none_of(program.code, must_spill)) return nullptr;

  auto spilled = std::make_unique<SpilledProgram>(SpilledProgram{program, 0});
  std::vector<dvm::Instruction>& code = spilled->program.code;
  code.clear();
  std::vector<int> moved_to;
  for (dvm::Instruction instruction : program.code) {
    const bool spills = must_spill(instruction);
    for (int& operand : instruction.operands) operand = operand < 0 ? operand : moved_to[operand];
    if (spills) {
      const dvm::Instruction value = code[instruction.operands[0]];
      instruction.address = add_address(*spilled, value);
      code.push_back({Opcode::kStore, value.dtype, value.space, instruction.operands, instruction.address});
      instruction.opcode = Opcode::kLoad;
      instruction.operands[0] = static_cast<int>(code.size()) - 1;
    }
    moved_to.push_back(static_cast<int>(code.size()));
    code.push_back(instruction);
  }
  return spilled;
}

}  // namespace npurt::cpu
