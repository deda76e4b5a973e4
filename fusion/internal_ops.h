// Ops that only plans hold. They are in no op list and no file.
#pragma once

#include "graph/op_def.h"

namespace npurt {

struct Contents {
  Dims elements;
  Dims sizes() const { return elements; }
  bool operator==(const Contents&) const = default;
};

// No inputs; the output's elements are its Contents. All that is left of shape arithmetic.
extern const OpDef kContentsOp;
// Writes its input to the output's own place in memory.
extern const OpDef kCopyOp;
// A Concat along an Axis whose inputs are Copies that were written in place. It runs nothing.
extern const OpDef kJoinOp;
// Its inputs are a cache [capacity, batch, ...], new entries, and each item's padding. It writes an item's
// new entries behind its old ones. The output is the cache's own memory, and longer by the new entries.
// On a device the entries may be float32 for a narrower cache, and two more inputs may turn them as Rotary
// does.
extern const OpDef kAppendOp;
// Also in a device's library, whose copy of the op has another address.
inline bool is_append(const Node& node) {
  return node.op->name == "Concat" && node.op->kind != OpKind::kConcat;
}
// A product by a matrix of weights, with what comes before and after it in a decoder. It has the inputs,
// attributes and parameters of a QuantMatMul with float sums, or those of a MatMul, and these optional ones:
//   epsilon            each row first goes through RmsNorm,
//   kRowFactorsInput   and is then multiplied by these float32 [K].
//   gate, gate_half    The result is that activation of that half of the columns, times the other half.
// Float weights are a view of dense rows [N, K], in the device's storage dtype if that has 16 bits.
extern const OpDef kLinearOp;
inline constexpr int kRowFactorsInput = 8;
inline constexpr std::string_view kGateActivations[]{"Silu", "Gelu", "GeluTanh"};
// Changes the layout where no view can, since padding comes or goes.
extern const OpDef kConvertOp;

}  // namespace npurt
