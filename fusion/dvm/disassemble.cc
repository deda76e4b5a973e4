#include "base/error.h"
#include "fusion/dvm/bytecode.h"
#include "fusion/dvm/registry.h"

namespace npurt::dvm {

std::string disassemble(const Program& program, const Graph& graph,
                        std::span<const std::string> symbol_names) {
  std::string text =
      fmt::format("rows {}", dims_text(std::span(program.axes).first(program.row_axes), symbol_names));
  for (size_t space = 1; space < program.spaces.size(); ++space) {
    Dims columns;
    for (const int axis : program.spaces[space]) columns.push_back(program.axes[axis]);
    text += fmt::format(", columns @{} {}", space, dims_text(columns, symbol_names));
  }
  for (size_t index = 0; index < program.code.size(); ++index) {
    const Instruction& instruction = program.code[index];
    text += instruction.opcode == Opcode::kStore ? "\n" : fmt::format("\n%{} = ", index);
    text += fmt::format("{}.{}", mnemonic(instruction.opcode), dtype_name(instruction.dtype));
    if (instruction.space != kRowSpace) text += fmt::format(" @{}", instruction.space);
    for (const int operand : instruction.operands) {
      if (operand >= 0) text += fmt::format(" %{}", operand);
    }
    if (instruction.opcode == Opcode::kFull) text += fmt::format(" {:g}", instruction.immediate);
    if (instruction.address < 0) continue;
    const Address& address = program.addresses[instruction.address];
    const std::string& name = graph.values[address.buffer].name;
    text += name.empty() ? fmt::format(" #{}", address.buffer) : fmt::format(" '{}'", name);
    if (address.offset != 0) text += " + " + address.offset.text(symbol_names);
    text += " strides " + dims_text(address.strides, symbol_names);
  }
  return text + "\n";
}

}  // namespace npurt::dvm
