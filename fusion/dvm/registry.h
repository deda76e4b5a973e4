// The one list of what the DVM runs: which ops may join a kernel, on which dtypes and under which rule.
#pragma once

#include <optional>
#include <string>

#include "fusion/dvm/bytecode.h"

namespace npurt::dvm {

// Why the node cannot be bytecode; empty where it can.
std::string refusal(const Graph& graph, const Node& node);

// For an op that is a single instruction.
std::optional<Opcode> opcode_of(const Node& node);

std::string_view mnemonic(Opcode opcode);

// Whether loads and stores can move the dtype.
inline bool is_addressable(DType dtype) { return dtype_bits(dtype) >= 8; }

}  // namespace npurt::dvm
