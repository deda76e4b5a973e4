// Conversions between dtypes: of the value, of the bits, and to the power-of-two scales of MX formats.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/scalar_maths.h"

namespace npurt {
namespace {

Dim cast_element(RuleContext& node, const Dim& element, DType to) {
  if (to == DType::kBool) {
    return Dim(1) - apply_to_contents(scalar_op("Equal"), node.env(), node.dtype(0), element, 0);
  }
  return to == DType::kI32 && element.is_constant() ? static_cast<int32_t>(element.constant()) : element;
}

void cast_rule(RuleContext& node) {
  const DType to = dtype_attribute(node, "to");
  node.set_dtype(0, to);
  node.set_dims(0, node.dims(0));
  if (!node.value(0).contents) return;
  try_contents(node, [&] {
    Dims contents;
    for (const Dim& element : *node.value(0).contents) contents.push_back(cast_element(node, element, to));
    return contents;
  });
}

void cast_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const bool saturate = args.attributes.integer("saturate") != 0;
  const bool wraps = !is_float(x.dtype) && is_integer(y.dtype);
  for (int64_t i = 0, count = x.count(); i < count; ++i) {
    if (wraps) {
      store_int(y.dtype, y.data, i, load_int(x.dtype, x.data, i));
    } else {
      store_double(y.dtype, y.data, i, load_double(x.dtype, x.data, i), saturate);
    }
  }
}

void bit_cast_rule(RuleContext& node) {
  const DType to = dtype_attribute(node, "to");
  node.set_dtype(0, to);
  node.require(dtype_bits(to) == dtype_bits(node.dtype(0)), "{} has another width", dtype_name(to));
  node.set_dims(0, node.dims(0));
}

void bit_cast_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  std::ranges::copy(args.inputs[0].bytes(), y.data);
  if (y.dtype != DType::kBool) return;
  // Kernels rely on a bool being 0 or 1.
  for (std::byte& byte : y.bytes()) byte = std::byte{byte != std::byte{0}};
}

void cast_e8m0_rule(RuleContext& node) {
  node.set_dtype(0, DType::kF8E8M0);
  const std::string& mode = node.attributes().text("round_mode");
  node.require(mode == "up" || mode == "down" || mode == "nearest", "there is no round_mode '{}'", mode);
  node.set_dims(0, node.dims(0));
}

// The format has no sign and no zero: code c stands for 2^(c - 127), and 255 for NaN.
uint8_t e8m0_code(double value, std::string_view mode, bool saturate) {
  constexpr int kBias = 127;
  constexpr uint8_t kNaN = 255;
  const double size = std::fabs(value);
  const double clamped = std::clamp(size, std::ldexp(1.0, -kBias), std::ldexp(1.0, kBias));
  if (std::isnan(size) || (clamped != size && !saturate)) return kNaN;
  const int exponent = std::ilogb(clamped);
  const double fraction = std::ldexp(clamped, -exponent);
  const bool up = mode == "up" ? fraction > 1 : mode == "nearest" && fraction >= 1.5;
  return static_cast<uint8_t>(exponent + kBias + (up ? 1 : 0));
}

void cast_e8m0_reference(const ReferenceArgs& args) {
  const std::string& mode = args.attributes.text("round_mode");
  const bool saturate = args.attributes.integer("saturate") != 0;
  uint8_t* code = args.outputs[0].as<uint8_t>();
  for (const double value : to_doubles(args.inputs[0])) *code++ = e8m0_code(value, mode, saturate);
}

}  // namespace

std::vector<OpDef> cast_ops() {
  return {
      {.name = "Cast",
       .kind = OpKind::kElementwise,
       .defaults = {{"to", int64_t{0}}, {"saturate", int64_t{1}}},
       .rule = cast_rule,
       .reference = cast_reference,
       .element_use = ElementUse::kConverted,
       .bound = bound_by_first_input},
      {.name = "BitCast",
       .defaults = {{"to", int64_t{0}}},
       .rule = bit_cast_rule,
       .reference = bit_cast_reference,
       .element_use = ElementUse::kStored},
      {.name = "CastE8M0",
       .defaults = {{"round_mode", std::string("up")}, {"saturate", int64_t{1}}},
       .rule = cast_e8m0_rule,
       .reference = cast_e8m0_reference},
  };
}

}  // namespace npurt
