// The one list of what the DVM runs: which ops may join a kernel, on which dtypes and under which rule.
#pragma once

#include <optional>
#include <string>

#include "fusion/dvm/bytecode.h"
#include "graph/op_def.h"

namespace npurt::dvm {

// Quantize and Dequantize as plans hold them: elementwise, with operands that broadcast. Where bytecode lacks
// the dtype of the quantized side, that side is float32, and a Cast stands beside the node.
extern const OpDef kQuantizeOp;
extern const OpDef kDequantizeOp;

// Why the node cannot be bytecode; empty where it can.
std::string refusal(const Graph& graph, const Node& node);

// For an op that is a single instruction.
std::optional<Opcode> opcode_of(const Node& node);

std::string_view mnemonic(Opcode opcode);

// Whether loads and stores can move the dtype.
inline bool is_addressable(DType dtype) { return dtype_bits(dtype) >= 8; }

}  // namespace npurt::dvm
