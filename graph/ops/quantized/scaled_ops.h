// The rules and references of the ops on scaled operands, which quantized.h describes.
#pragma once

#include "formats/quantized/blocks.h"
#include "formats/quantized/quantize.h"
#include "graph/op_def.h"

#include <optional>

namespace npurt::quantized {

// What a QuantMatMul does to a float `a` first.
Quantizer activation_quantizer(const Attributes& attributes);

// Of the node's b. Refuses a name that no type has.
std::optional<BlockType> block_type(const Attributes& attributes);

void matmul_rule(RuleContext& node);
void conv_rule(RuleContext& node);
void gather_rule(RuleContext& node);
void grouped_rule(RuleContext& node);

void matmul_reference(const ReferenceArgs& args);
void conv_reference(const ReferenceArgs& args);
void gather_reference(const ReferenceArgs& args);
void grouped_reference(const ReferenceArgs& args);

}  // namespace npurt::quantized
