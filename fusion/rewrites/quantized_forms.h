// Quantize and Dequantize between 8-bit integers and float32, as the rewrites read and write them.
#pragma once

#include <optional>

#include "fusion/rewrites/rewriter.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::rewrites {

inline bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// real = (byte - zero_point) * scale, for a whole tensor.
struct Grid {
  DType dtype = DType::kU8;
  double scale = 1;
  double zero_point = 0;

  bool operator==(const Grid&) const = default;
};

ValueId quantize(Rewriter& r, ValueId x, const Grid& grid);
ValueId dequantize(Rewriter& r, ValueId bytes, const Grid& grid);

struct OnGrid {
  ValueId value = kNoValue;
  Grid grid;
};
// The reals that `node` quantizes, and the bytes that `id` dequantizes. The scale is positive, and far from
// overflow and underflow.
OnGrid as_quantization(const Rewriter& r, const Node& node);
OnGrid as_dequantization(const Rewriter& r, ValueId id);

// A Dequantize of bytes without blocks. The scale is float32, and is left out where it is 1.
struct Dequantized {
  ValueId bytes = kNoValue;
  ValueId scale = kNoValue;
  ValueId zero_point = kNoValue;
  int64_t axis = -1;  // As Granularity's.

  bool varies_only_along(int64_t other) const { return axis < 0 || axis == other; }
};
Dequantized as_dequantized(const Rewriter& r, ValueId id);

// The element of a constant that has only one.
std::optional<double> single_number(const Rewriter& r, ValueId id);

// The scale of a Quantize or Dequantize, where that is one constant float32.
std::optional<double> constant_scale(const Rewriter& r, const Node& node);

// The elements of a constant, if `dtype` holds each.
std::optional<std::vector<double>> elements_in(const Rewriter& r, ValueId id, DType dtype);

// Whether it is a MaxPool whose every result is one of the image's elements.
bool is_pool_of_elements(const Node& pool);

// Whether the graph holds 8-bit integers at all.
bool has_bytes(const Graph& graph);

// Moves products, convolutions, pools and views of dequantized operands onto the bytes, and shortens what
// lies between them. It must come before constants are folded, which would hide that weights were bytes.
void keep_quantized(Graph& graph, const FoldingBudget& budget);

// Whether the groups of a convolution would be wide two by two.
bool has_pairable_groups(const Shape& weights, int64_t groups);
// The QuantConv of such groups. Its weights and their zero points are constants, and its image has fixed
// channels.
ValueId add_paired_conv(Rewriter& r, const quantized::IntegerOperands& operands, Attributes attributes);

// Its rules.
bool recognise_integer_product(Rewriter& r, const Node& node);
bool read_scaled_bytes(Rewriter& r, const Node& node);
bool absorb_into_integer_product(Rewriter& r, const Node& node);
bool fold_weight_shift(Rewriter& r, const Node& node);
bool move_bytes(Rewriter& r, const Node& node);
bool average_bytes(Rewriter& r, const Node& node);
bool quantize_early(Rewriter& r, const Node& node);

}  // namespace npurt::rewrites
