// Which opsets the lowerings were checked against, and which inputs and attributes an op has in each.
// tests/onnx/versions_test.py holds all of this to ONNX's own definitions.
#pragma once

#include "importers/onnx/lowering.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

// Of ONNX's own domain.
inline constexpr int kCheckedOpset = 29;

// Refuses a node whose opset is newer than the checked one, or that has an input or an attribute which its op
// lacks in that opset.
void check_version(const LoweringDef& def, const NodeProto& node, int opset);

// Whether `word` is one of `words`, which are separated by spaces.
bool lists_word(std::string_view words, std::string_view word);

}  // namespace npurt::onnx
