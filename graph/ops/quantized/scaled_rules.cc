// The type and shape rules of QuantMatMul, QuantConv, QuantGather and QuantGroupedMatMul.
#include "base/checked.h"
#include "formats/quantized/group_sizes.h"
#include "graph/ops/nn/grouped_matmul.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"
#include "graph/ops/rule_parts.h"

namespace npurt::quantized {
namespace {

struct ScaledAxis {
  char name;
  Dim length;
  Dim scales;
  int64_t given;  // The group size, or 0.
  bool is_mx = false;
};

// 0 where one scale serves the whole axis.
Dim group_length(RuleContext& node, const ScaledAxis& axis) {
  ShapeEnv& env = node.env();
  if (axis.scales == 1) return 0;
  const int64_t given = axis.given == 0 && axis.is_mx ? kMxGroupSize : axis.given;
  if (given != 0) {
    const Dim groups = ceil_div(axis.length, Dim(given));
    const bool is_padded = axis.is_mx && env.equal(axis.scales, ceil_div(axis.length, Dim(2 * given)) * 2);
    if (is_padded || env.equal(axis.scales, groups)) return given;
    node.require(env.equal(axis.scales, 1),
                 "the group size {} = {} makes {} groups, but there are scales for {}", axis.name, given,
                 groups.text(), axis.scales.text());
    return 0;
  }
  if (env.equal(axis.scales, axis.length)) return 1;
  const bool divides = env.less(0, axis.scales) && env.less(0, axis.length) &&
                       env.equal(floor_div(axis.length, axis.scales) * axis.scales, axis.length);
  node.require(divides,
               "cannot infer the group size {} from {} scales for {} elements; give it in group_sizes",
               axis.name, axis.scales.text(), axis.length.text());
  return floor_div(axis.length, axis.scales);
}

bool is_single(const RuleContext& node, int input) {
  return !node.has(input) || product(node.dims(input)) == 1;
}

void check_operand(RuleContext& node, int values, int scale, int zero_point) {
  node.require(node.dtype(values) != DType::kBool, "the op takes numbers, not bool");
  node.require(!node.has(scale) || is_float(node.dtype(scale)), "scales are floats, and input {} is not",
               scale);
  if (is_single(node, zero_point)) return;
  if (node.has(scale)) return require_dims(node, zero_point, "the zero points", node.dims(scale));
  node.require(node.env().expect_equal(product(node.dims(zero_point)), 1),
               "input {} has several zero points, but no scales", zero_point);
}

Group group_of_b(RuleContext& node, const Dims& b, const GroupSizes& sizes) {
  check_operand(node, kB, kBScale, kBZeroPoint);
  if (!node.has(kBScale)) return {0, 0};
  Dims scales = node.dims(kBScale);
  node.require(scales.size() <= 2, "b's scales have at most two axes");
  scales.insert(scales.begin(), 2 - scales.size(), 1);
  return {group_length(node, {'k', b[0], scales[0], sizes.k, node.dtype(kBScale) == DType::kF8E8M0}),
          group_length(node, {'n', b[1], scales[1], sizes.n})};
}

Group group_of_a(RuleContext& node, const GroupSizes& sizes) {
  check_operand(node, kA, kAScale, kAZeroPoint);
  if (is_single(node, kAScale)) return {0, 0};
  const Dims& a = node.dims(kA);
  Dims scales = node.dims(kAScale);
  if (scales.size() + 1 == a.size()) scales.emplace_back(1);
  node.require(scales.size() == a.size(), "a's scales have its rank, or one axis fewer");
  const size_t last = a.size() - 1;
  for (size_t axis = 0; axis + 1 < last; ++axis)
    node.require(node.env().expect_equal(scales[axis], a[axis]), "a and its scales differ on axis {}", axis);
  return {last == 0 ? Dim(0) : group_length(node, {'m', a[last - 1], scales[last - 1], sizes.m}),
          group_length(node, {'k', a[last], scales[last], sizes.k, node.dtype(kAScale) == DType::kF8E8M0})};
}

// Int32 sums are scaled once they are whole, so b has no groups along the depth.
Group group_of_columns(RuleContext& node, const Dim& columns) {
  ShapeEnv& env = node.env();
  for (const int input : {kBias, kBScale, kBZeroPoint}) {
    if (!node.has(input)) continue;
    const Dim count = product(node.dims(input));
    node.require(count == columns || env.equal(count, 1) || env.expect_equal(count, columns),
                 "input {} must have one element, or {}", input, columns.text());
  }
  return {0, 1};
}

// Refuses the operands that cannot be summed in `accumulator`, and gives the result its dtype.
void check_accumulator(RuleContext& node, DType accumulator) {
  node.set_dtype(0, node.has(kBScale) ? DType::kF32 : accumulator);
  if (accumulator == DType::kF32)
    return node.require(!node.has(kBias), "a bias needs an `accumulator` of int32; add it to the result");
  const auto is = [&](int input, DType dtype) { return !node.has(input) || node.dtype(input) == dtype; };
  node.require(is(kA, DType::kI8) || is(kA, DType::kU8), "a must be int8 or uint8");
  node.require(is(kB, DType::kI8), "b must be int8");
  node.require(is(kAZeroPoint, node.dtype(kA)) && is(kBZeroPoint, DType::kI8),
               "a zero point must have its operand's dtype");
  node.require(is(kBScale, DType::kF32), "the scale must be float32");
  node.require(is(kBias, DType::kI32) || (is(kBias, DType::kF32) && node.has(kBScale)),
               "the bias must be int32, or float32 beside a scale");
  node.require(!node.has(kAScale) && !node.has(kRotationFactors),
               "with int32 sums a has no rotation factors, and no scales: multiply b's by its scale");
}

// Those that the product quantizes itself.
void check_activations(RuleContext& node) {
  const Quantizer rows = activation_quantizer(node.attributes());
  if (rows.mode() != QuantMode::kNone) {
    rows.check(node.dtype(kA), {1}, nullptr);
    node.require(!node.has(kAScale) && !node.has(kAZeroPoint), "`activations` is for an `a` without scales");
  }
  node.require(
      !node.has(kRotationFactors) || (rows.mode() == QuantMode::kPerToken && node.dtype(kA) == DType::kF32 &&
                                      node.dtype(kRotationFactors) == DType::kF32),
      "rotation factors are float32, and for a float32 `a` with `activations` of per_token");
}

// The matrix that b stands for.
Dims dims_of_blocks(RuleContext& node, BlockType type) {
  const BlockFormat& format = format_of(type);
  const int64_t columns = node.attributes().integer("columns");
  node.require(node.dtype(kB) == DType::kU8 && node.input_count() == 2,
               "with `blocks`, b is uint8 and is the last input");
  node.require(columns > 0 && columns <= Dim::kMaxSymbol, "with `blocks`, `columns` must be given");
  const Dim blocks = dims_of_rank(node, kB, "b", 3)[1];
  require_dims(node, kB, "b", {ceil_div(columns, kBlockColumns), blocks, format.bytes() * kBlockColumns});
  return {blocks * format.depth(), columns};
}

void block_product_rule(RuleContext& node, BlockType type) {
  const Dims b = dims_of_blocks(node, type);
  Dims dims = node.dims(kA);
  node.require(!dims.empty() && node.env().expect_equal(dims.back(), b[0]),
               "the left operand's columns do not match the right operand's rows");
  dims.back() = b[1];
  node.set_dims(0, std::move(dims));
  node.set_parameters(ScaleGroups{});
}

}  // namespace

std::optional<BlockType> block_type(const Attributes& attributes) {
  if (attributes.find("blocks") == nullptr || attributes.text("blocks").empty()) return std::nullopt;
  const std::optional<BlockType> type = block_type_named(attributes.text("blocks"));
  if (!type) fail(ErrorCode::kUnsupported, "there are no blocks of the type '{}'", attributes.text("blocks"));
  return type;
}

Quantizer activation_quantizer(const Attributes& attributes) {
  choose(attributes, "activations", {"none", "per_token", "per_group"});
  return {quant_mode_named(attributes.text("activations")), DType::kI8,
          attributes.integer("activation_group")};
}

void matmul_rule(RuleContext& node) {
  const Attributes& attributes = node.attributes();
  const bool is_exact = choose(attributes, "accumulator", {"float32", "int32"}) == 1;
  const DType accumulator = is_exact ? DType::kI32 : DType::kF32;
  const GroupSizes sizes = unpack_group_sizes(attributes.integer("group_sizes"));
  check_accumulator(node, accumulator);
  node.require(!is_exact || (attributes.text("activations") == "none" && sizes == GroupSizes{}),
               "int32 sums take no `activations` and no `group_sizes`");
  check_activations(node);
  if (const std::optional<BlockType> type = block_type(attributes)) return block_product_rule(node, *type);
  node.require(!is_exact || (node.rank(kA) >= 2 && node.rank(kB) >= 2),
               "with int32 sums the operands need two axes or more");
  node.require(is_exact || node.rank(kB) == 2, "with float32 sums b needs two axes");

  const Dim columns = matmul_size_rule(node).back();
  require_dims(node, kRotationFactors, "the rotation factors", {node.dims(kB)[0]});
  const Group b = is_exact ? group_of_columns(node, columns) : group_of_b(node, node.dims(kB), sizes);
  node.set_parameters(ScaleGroups{.a = group_of_a(node, sizes), .b = b, .accumulator = accumulator});
}

void conv_rule(RuleContext& node) {
  check_accumulator(node, DType::kI32);
  group_of_columns(node, conv_size_rule(node)[1]);
  check_operand(node, kA, kAScale, kAZeroPoint);
}

void gather_rule(RuleContext& node) {
  node.set_dtype(0, DType::kF32);
  require_indices(node, kIndices);
  const GroupSizes sizes = unpack_group_sizes(node.attributes().integer("group_sizes"));
  const std::optional<BlockType> blocks = block_type(node.attributes());
  const Dims b = blocks ? dims_of_blocks(node, *blocks) : dims_of_rank(node, kB, "the table", 2);
  Dims dims = node.dims(kIndices);
  dims.push_back(b[0]);
  node.set_dims(0, std::move(dims));
  node.set_parameters(ScaleGroups{.b = group_of_b(node, b, sizes)});
}

void grouped_rule(RuleContext& node) {
  node.require(node.dtype(kA) == DType::kF32 && node.has(kQuantGroupEnds),
               "it takes float32 rows, and their groups' ends");
  require_indices(node, kQuantGroupEnds);
  if (const Quantizer rows = activation_quantizer(node.attributes()); rows.mode() != QuantMode::kNone)
    rows.check(DType::kF32, {1}, nullptr);
  const GroupSizes sizes = unpack_group_sizes(node.attributes().integer("group_sizes"));
  const Dims x = dims_of_rank(node, kA, "the left operand", 2);
  const Dims b = dims_of_rank(node, kB, "the right operand", 2);
  const int64_t groups = node.env().fix(dims_of_rank(node, kQuantGroupEnds, "the ends", 1)[0]);
  node.require(groups > 0 && node.env().expect_equal(floor_div(b[1], groups) * groups, b[1]),
               "{} groups do not divide the right operand's columns", groups);
  node.require(node.env().expect_equal(x[1], b[0]),
               "the left operand's columns do not match the right operand's rows");
  node.set_dims(0, {x[0], floor_div(b[1], groups)});
  node.set_parameters(ScaleGroups{.b = group_of_b(node, b, sizes)});
}

}  // namespace npurt::quantized
