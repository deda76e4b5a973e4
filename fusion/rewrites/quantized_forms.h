// What QuantizeLinear and DequantizeLinear are lowered to, for 8-bit integers and float32.
#pragma once

#include <optional>

#include "fusion/rewrites/rewriter.h"

namespace npurt::rewrites {

inline bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// real = (byte - zero_point) * scale, for a whole tensor.
struct Grid {
  DType dtype = DType::kU8;
  double scale = 1;
  double zero_point = 0;

  bool operator==(const Grid&) const = default;
};

// Cast(Round(x / scale) + zero_point), and (Cast(bytes) - zero_point) * scale.
ValueId quantize(Rewriter& r, ValueId x, const Grid& grid);
ValueId dequantize(Rewriter& r, ValueId bytes, const Grid& grid);

struct OnGrid {
  ValueId value = kNoValue;
  Grid grid;
};
// The reals that `cast` quantizes, and the bytes that `id` dequantizes. The scale is positive, and far from
// overflow and underflow.
OnGrid as_quantization(const Rewriter& r, const Node& cast);
OnGrid as_dequantization(const Rewriter& r, ValueId id);

// A dequantization by any operands. The scale and the zero point are float32, and may be left out.
struct Dequantized {
  ValueId bytes = kNoValue;
  ValueId scale = kNoValue;
  ValueId zero_point = kNoValue;
};
Dequantized as_dequantized(const Rewriter& r, ValueId id);

// Whether `id` is left out, or broadcasts against `tensor` along all its axes but `axis`; at -1, along all.
bool varies_only_along(const Rewriter& r, ValueId id, ValueId tensor, int axis);

// The elements of a constant, if `dtype` holds each.
std::optional<std::vector<double>> elements_in(const Rewriter& r, ValueId id, DType dtype);

// Whether the graph holds 8-bit integers at all.
bool has_bytes(const Graph& graph);

// Moves products, convolutions and pools of dequantized operands onto the bytes, and shortens what lies
// between them. It must come before constants are folded, which would hide that weights were bytes.
void keep_quantized(Graph& graph, const FoldingBudget& budget);

// Its rules.
bool recognise_integer_product(Rewriter& r, const Node& node);
bool read_scaled_bytes(Rewriter& r, const Node& node);
bool absorb_into_integer_product(Rewriter& r, const Node& node);
bool fold_weight_shift(Rewriter& r, const Node& node);
bool pool_bytes(Rewriter& r, const Node& node);
bool quantize_early(Rewriter& r, const Node& node);

}  // namespace npurt::rewrites
