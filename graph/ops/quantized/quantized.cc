// DynamicQuantize, and the ops on scaled operands that quantized.h describes.
#include "graph/ops/quantized/quantized.h"

#include "formats/element.h"
#include "formats/quantized/group_sizes.h"
#include "formats/quantized/hadamard.h"
#include "formats/quantized/quantize.h"
#include "graph/ops/doubles.h"
#include "graph/ops/iteration.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt {
namespace {

using namespace quantized;

Quantizer quantizer_of(const Attributes& attributes) {
  return {quant_mode_named(attributes.text("mode")), static_cast<DType>(attributes.integer("to")),
          attributes.integer("group_size")};
}

void quantize_rule(RuleContext& node) {
  dtype_attribute(node, "to");
  const Quantizer quantizer = quantizer_of(node.attributes());
  node.set_dtype(0, quantizer.value_dtype(node.dtype(0)));
  node.set_dtype(1, quantizer.scale_dtype());
  const Shape one{1};
  quantizer.check(node.dtype(0), one, node.has(1) ? &one : nullptr);
  node.require(!node.has(1) || is_float(node.dtype(1)), "the given scales are not floats");

  Dims dims = node.dims(0);
  node.require(!dims.empty(), "cannot quantise a scalar; give it an axis");
  node.set_dims(0, dims);
  const Dim columns = dims.back();
  if (node.has(1) && !node.env().equal(product(node.dims(1)), 1)) {
    node.require(node.env().expect_equal(product(node.dims(1)), columns) &&
                     node.env().expect_equal(node.dims(1).back(), columns),
                 "give one scale, or one for each column");
  }
  dims.pop_back();
  if (quantizer.mode() == QuantMode::kNone) dims = {0};
  if (quantizer.mode() == QuantMode::kStatic) dims = node.dims(1);
  if (quantizer.mode() == QuantMode::kPerGroup)
    dims.push_back(ceil_div(columns, Dim(quantizer.group_size())));
  if (quantizer.mode() == QuantMode::kMx) dims.push_back(ceil_div(columns, Dim(2 * kMxGroupSize)) * 2);
  node.set_dims(1, std::move(dims));
}

void quantize_reference(const ReferenceArgs& args) {
  quantizer_of(args.attributes)
      .run(args.inputs[0], args.has(1) ? &args.inputs[1] : nullptr, args.outputs[0], args.outputs[1]);
}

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
  node.require(node.has(scale), "input {} has several zero points, but no scales", zero_point);
  require_dims(node, zero_point, "the zero points", node.dims(scale));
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

Quantizer activation_quantizer(const Attributes& attributes) {
  choose(attributes, "activations", {"none", "per_token", "per_group"});
  return {quant_mode_named(attributes.text("activations")), DType::kI8,
          attributes.integer("activation_group")};
}

bool accumulates_int32(const Attributes& attributes) {
  return choose(attributes, "accumulator", {"float32", "int32"}) == 1;
}

void matmul_rule(RuleContext& node) {
  if (accumulates_int32(node.attributes())) return integer_matmul_rule(node);
  node.set_dtype(0, DType::kF32);
  node.require(!node.has(kBias), "a bias needs an `accumulator` of int32; add it to the result");
  const GroupSizes sizes = unpack_group_sizes(node.attributes().integer("group_sizes"));
  if (const Quantizer rows = activation_quantizer(node.attributes()); rows.mode() != QuantMode::kNone) {
    rows.check(node.dtype(kA), {1}, nullptr);
    node.require(!node.has(kAScale) && !node.has(kAZeroPoint), "`activations` is for an `a` without scales");
  }

  const Dims b = dims_of_rank(node, kB, "b", 2);
  Dims dims = node.dims(kA);
  node.require(!dims.empty(), "a is a scalar");
  node.require(node.env().expect_equal(dims.back(), b[0]), "a's columns do not match b's rows");
  if (node.has(kRotationFactors)) {
    node.require(node.attributes().text("activations") == "per_token" && node.dtype(kA) == DType::kF32 &&
                     node.dtype(kRotationFactors) == DType::kF32,
                 "rotation factors are float32, and for a float32 `a` with `activations` of per_token");
    require_dims(node, kRotationFactors, "the rotation factors", {b[0]});
  }
  dims.back() = b[1];
  node.set_dims(0, std::move(dims));
  const Group b_group = group_of_b(node, b, sizes);
  node.set_parameters(ScaleGroups{group_of_a(node, sizes), b_group});
}

void gather_rule(RuleContext& node) {
  node.set_dtype(0, DType::kF32);
  require_indices(node, kIndices);
  const GroupSizes sizes = unpack_group_sizes(node.attributes().integer("group_sizes"));
  const Dims b = dims_of_rank(node, kB, "the table", 2);
  Dims dims = node.dims(kIndices);
  dims.push_back(b[0]);
  node.set_dims(0, std::move(dims));
  node.set_parameters(ScaleGroups{.b = group_of_b(node, b, sizes)});
}

// Matrices that are not empty, with their scales and zero points.
class Scaled {
 public:
  Scaled(const Tensor& values, const Tensor& scales, const Tensor& zero_points, int64_t group_rows,
         int64_t group_columns)
      : values_(values),
        scales_(scales.data != nullptr ? to_doubles(scales) : std::vector{1.0}),
        zero_points_(zero_points.data != nullptr ? to_doubles(zero_points) : std::vector{0.0}),
        rows_(values.rank() > 1 ? values.shape[values.rank() - 2] : 1),
        columns_(values.shape.back()),
        group_rows_(group_rows == 0 ? rows_ : group_rows),
        group_columns_(group_columns == 0 ? columns_ : group_columns),
        scale_columns_(group_columns == 0 ? 1 : scales.shape.back()),
        scales_per_item_(std::ssize(scales_) / (values.count() / (rows_ * columns_))) {}

  // `row` counts through all the matrices.
  double at(int64_t row, int64_t column) const {
    const int64_t group =
        row / rows_ * scales_per_item_ + row % rows_ / group_rows_ * scale_columns_ + column / group_columns_;
    const double value = load_double(values_.dtype, values_.data, row * columns_ + column);
    return (value - zero_points_[zero_points_.size() == 1 ? 0 : group]) *
           scales_[scales_.size() == 1 ? 0 : group];
  }

  std::vector<double> all() const {
    std::vector<double> reals(values_.count());
    for (int64_t i = 0; i < std::ssize(reals); ++i) reals[i] = at(i / columns_, i % columns_);
    return reals;
  }

 private:
  Tensor values_;
  std::vector<double> scales_;
  std::vector<double> zero_points_;
  int64_t rows_;
  int64_t columns_;
  int64_t group_rows_;
  int64_t group_columns_;
  int64_t scale_columns_;
  int64_t scales_per_item_;
};

Tensor optional_input(const ReferenceArgs& args, int input) {
  return args.has(input) ? args.inputs[input] : Tensor{};
}

Scaled scaled_b(const ReferenceArgs& args) {
  const Group& group = args.parameters.as<ScaleGroups>().b;
  return {args.inputs[kB], optional_input(args, kBScale), optional_input(args, kBZeroPoint),
          group.rows.evaluate(args.symbols), group.columns.evaluate(args.symbols)};
}

Tensor rotated(const Tensor& a, const Tensor& factors) {
  const Tensor rows = Tensor::allocate(DType::kF32, a.shape);
  const int64_t depth = factors.count();
  for (int64_t first = 0, count = a.count(); first < count; first += depth) {
    float* row = rows.as<float>() + first;
    for (int64_t k = 0; k < depth; ++k) row[k] = a.as<float>()[first + k] * factors.as<float>()[k];
    hadamard_transform(row, depth);
  }
  return rows;
}

Scaled scaled_a(const ReferenceArgs& args) {
  const Quantizer quantizer = activation_quantizer(args.attributes);
  if (quantizer.mode() == QuantMode::kNone) {
    const Group& group = args.parameters.as<ScaleGroups>().a;
    return {args.inputs[kA], optional_input(args, kAScale), optional_input(args, kAZeroPoint),
            group.rows.evaluate(args.symbols), group.columns.evaluate(args.symbols)};
  }
  const Quantizer::Result a = quantizer(
      args.has(kRotationFactors) ? rotated(args.inputs[kA], args.inputs[kRotationFactors]) : args.inputs[kA]);
  return {a.values, a.scales, {}, 1, quantizer.group_size()};
}

void matmul_reference(const ReferenceArgs& args) {
  if (accumulates_int32(args.attributes)) return integer_matmul_reference(args);
  const Tensor& b = args.inputs[kB];
  std::vector<double> sums(args.outputs[0].count());
  if (b.count() != 0) {
    add_product(sums.data(), scaled_a(args).all().data(), scaled_b(args).all().data(),
                std::ssize(sums) / b.shape[1], b.shape[0], b.shape[1]);
  }
  store_doubles(args.outputs[0], sums);
}

void gather_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.inputs[kB].shape;
  std::vector<int64_t> columns = to_ints(args.inputs[kIndices]);
  const bool wraps = wraps_negative_indices(args.attributes);
  for (int64_t& column : columns) {
    if (column < 0 && !wraps)
      fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of size {}", column,
           sizes[1]);
    column = checked_index(column, sizes[1]);
  }
  const Scaled table = scaled_b(args);
  auto* out = args.outputs[0].as<float>();
  for (const int64_t column : columns) {
    for (int64_t k = 0; k < sizes[0]; ++k) *out++ = static_cast<float>(table.at(k, column));
  }
}

}  // namespace

std::vector<OpDef> quantized_ops() {
  return {
      {.name = "DynamicQuantize",
       .max_inputs = 2,
       .outputs = 2,
       .defaults = {{"group_size", int64_t{0}},
                    {"mode", std::string("per_token")},
                    {"to", static_cast<int64_t>(DType::kI8)}},
       .rule = quantize_rule,
       .reference = quantize_reference},
      {.name = "QuantGather",
       .min_inputs = 2,
       .max_inputs = 4,
       .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
       .defaults = {{"group_sizes", int64_t{0}}, {"non_negative", int64_t{0}}},
       .rule = gather_rule,
       .reference = gather_reference,
       .element_use = ElementUse::kStored,
       .selects_weights = true},
      {.name = "QuantMatMul",
       .min_inputs = 2,
       .max_inputs = kBias + 1,
       .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
       .defaults = {{"accumulator", std::string("float32")},
                    {"activation_group", int64_t{0}},
                    {"activations", std::string("none")},
                    {"group_sizes", int64_t{0}}},
       .rule = matmul_rule,
       .reference = matmul_reference,
       .element_use = ElementUse::kStored},
  };
}

}  // namespace npurt
