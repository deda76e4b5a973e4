// Keeps a node as it is, for an op that the host program supplies.
#pragma once

#include "graph/custom_op.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

// The name under which the node's op would be registered.
std::string custom_op_name(const NodeProto& node);

// The outputs' types come from the op's shape function or else from `declared`, which has an entry, perhaps
// null, for each. Without either they take the dtype of input 0 and an open rank.
void lower_custom(Lowering& node, const NodeProto& proto, const CustomOp& op,
                  std::span<const ValueInfoProto* const> declared);

}  // namespace npurt::onnx
