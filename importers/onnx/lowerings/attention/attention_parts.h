// What ONNX's attention ops and ONNX Runtime's have in common, beyond graph/compose/attention.h.
#pragma once

#include "graph/compose/attention.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {

using compose::AttentionParts;
using compose::kHidden;

// Whether input 0 is [B, S, heads D]. Where its rank is open, the attribute that only rank 3 needs tells it.
bool has_merged_heads(Lowering& node, std::string_view heads_attribute);

// The attribute `scale` of ONNX Runtime's ops, where 0 stands for the default.
std::optional<double> nonzero_scale(const Lowering& node);

}  // namespace npurt::onnx
