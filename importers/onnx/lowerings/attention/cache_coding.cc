#include "importers/onnx/lowerings/attention/cache_coding.h"

#include <string>

#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// Four-bit levels are stored with this added, the first of a pair in the low half of its byte.
constexpr int kNibbleOffset = 8;

}  // namespace

CacheCoding::CacheCoding(Lowering& node, std::string_view mode_attribute, int scale, ValueId entries)
    : node_(node), dtype_(node.dtype(entries)) {
  const std::string mode = node.text(mode_attribute, "NONE");
  node.require((mode != "NONE") == node.has(scale), "a cache has a scale exactly if it has a {}",
               mode_attribute);
  if (mode == "NONE") return;
  bits_ = node.integer("kv_cache_bit_width", 0);
  if ((mode != "PER_TENSOR" && mode != "PER_CHANNEL") || (bits_ != 4 && bits_ != 8))
    node.refuse("a quantised cache must be PER_TENSOR or PER_CHANNEL, with a kv_cache_bit_width of 4 or 8");
  constexpr std::string_view kRole = "a cache's scale";
  if (mode == "PER_TENSOR") {
    scale_ = node.widen(scalar_input(node, scale, kRole));
    return;
  }
  const ValueId heads = node.size_list(entries, 1);
  const ValueId width = node.size_list(entries, 3);
  const ValueId flat = node.reshape_to(node.widen(node.input(scale)), {-1});
  scale_ = node.reshape(expect_shape(node, flat, kRole, flat, {node.add("Mul", {heads, width})}),
                        node.concat({heads, node.list({1}), width}));
}

ValueId CacheCoding::encoded(ValueId entries) const {
  if (bits_ == 0) return entries;
  const int limit = 1 << (bits_ - 1);
  const ValueId steps = node_.add("Round", {node_.add("Div", {node_.widen(entries), scale_})});
  const ValueId levels = node_.with_scalar("Min", node_.with_scalar("Max", steps, -limit), limit - 1);
  if (bits_ == 8) return node_.cast(levels, DType::kI8);
  const ValueId codes = node_.with_scalar("Add", levels, kNibbleOffset);
  const ValueId high = node_.with_scalar("Mul", node_.slice(codes, 3, 1, kToEnd, 2), 16);
  return node_.cast(node_.add("Add", {node_.slice(codes, 3, 0, kToEnd, 2), high}), DType::kU8);
}

ValueId CacheCoding::decoded(ValueId stored) const {
  if (bits_ == 0) return stored;
  ValueId levels = node_.cast(stored, DType::kF32);
  if (bits_ == 4) {
    const ValueId bytes = node_.unsqueeze(levels, {4});
    const ValueId high = node_.add("Floor", {node_.with_scalar("Mul", bytes, 1. / 16)});
    const ValueId pairs =
        node_.concat({node_.add("Sub", {bytes, node_.with_scalar("Mul", high, 16)}), high}, 4);
    const ValueId sizes = node_.add("Mul", {node_.shape(stored), node_.list({1, 1, 1, 2})});
    levels = node_.with_scalar("Sub", node_.reshape(pairs, sizes), kNibbleOffset);
  }
  return node_.cast(node_.add("Mul", {levels, scale_}), dtype_);
}

}  // namespace npurt::onnx
