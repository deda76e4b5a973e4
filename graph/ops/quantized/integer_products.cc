#include "graph/ops/quantized/integer_products.h"

#include "formats/element.h"
#include "graph/ops/nn/window_rule.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

using namespace quantized;

void check_dtypes(RuleContext& node) {
  node.set_dtype(0, node.has(kBScale) ? DType::kF32 : DType::kI32);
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

void check_counts(RuleContext& node, const Dim& columns) {
  ShapeEnv& env = node.env();
  node.require(!node.has(kAZeroPoint) || env.expect_equal(product(node.dims(kAZeroPoint)), 1),
               "a must have a single zero point");
  for (const int input : {kBias, kBScale, kBZeroPoint}) {
    if (!node.has(input)) continue;
    const Dim count = product(node.dims(input));
    node.require(count == columns || env.equal(count, 1) || env.expect_equal(count, columns),
                 "input {} must have one element, or {}", input, columns.text());
  }
}

void conv_rule(RuleContext& node) {
  check_dtypes(node);
  check_counts(node, conv_size_rule(node)[1]);
}

// An optional operand whose elements go round along one axis of a tensor, which has `stride` there.
class AlongAxis {
 public:
  AlongAxis(const ReferenceArgs& args, int input, int64_t stride)
      : numbers_(args.has(input) ? to_doubles(args.inputs[input]) : std::vector{0.0}), stride_(stride) {}

  double at(int64_t index) const { return numbers_[index / stride_ % numbers_.size()]; }

 private:
  std::vector<double> numbers_;
  int64_t stride_;
};

Tensor centred(const Tensor& bytes, const AlongAxis& zero_points) {
  Tensor result = Tensor::allocate(DType::kF64, bytes.shape);
  for (int64_t i = 0, count = bytes.count(); i < count; ++i)
    result.as<double>()[i] = load_double(bytes.dtype, bytes.data, i) - zero_points.at(i);
  return result;
}

// Doubles hold every sum exactly. The strides are those of the columns in the weights and in the result.
void run_in_doubles(std::string_view op, const ReferenceArgs& args, int64_t weight_stride, int64_t stride) {
  const Tensor& y = args.outputs[0];
  const Tensor operands[] = {centred(args.inputs[kA], {args, kAZeroPoint, 1}),
                             centred(args.inputs[kB], {args, kBZeroPoint, weight_stride})};
  const Tensor sums = Tensor::allocate(DType::kF64, y.shape);
  const OpDef& product = *find_op(op);
  product.reference({product, args.attributes, args.parameters, args.symbols, operands, {&sums, 1}});

  const bool adds_first = !args.has(kBias) || args.inputs[kBias].dtype == DType::kI32;
  const AlongAxis bias(args, kBias, stride);
  const AlongAxis scale(args, kBScale, stride);
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    const auto sum =
        static_cast<int32_t>(static_cast<int64_t>(sums.as<double>()[i] + (adds_first ? bias.at(i) : 0)));
    if (y.dtype == DType::kI32) {
      y.as<int32_t>()[i] = sum;
    } else {
      const float scaled = static_cast<float>(sum) * static_cast<float>(scale.at(i));
      y.as<float>()[i] = adds_first ? scaled : scaled + static_cast<float>(bias.at(i));
    }
  }
}

void conv_reference(const ReferenceArgs& args) {
  run_in_doubles("Conv", args, element_count(std::span(args.inputs[kB].shape).subspan(1)),
                 element_count(std::span(args.outputs[0].shape).subspan(2)));
}

}  // namespace

bool quantized::has_int32_sums(const Node& node) {
  return node.op->name == "QuantConv" ||
         (node.op->name == "QuantMatMul" && node.attributes.text("accumulator") == "int32");
}

void integer_matmul_rule(RuleContext& node) {
  check_dtypes(node);
  node.require(
      node.attributes().text("activations") == "none" && node.attributes().integer("group_sizes") == 0,
      "int32 sums take no `activations` and no `group_sizes`");
  node.require(node.rank(kA) >= 2 && node.rank(kB) >= 2, "the operands need two axes or more");
  check_counts(node, matmul_size_rule(node).back());
}

void integer_matmul_reference(const ReferenceArgs& args) { run_in_doubles("MatMul", args, 1, 1); }

std::vector<OpDef> quant_conv_ops() {
  return {{.name = "QuantConv",
           .min_inputs = 2,
           .max_inputs = kBias + 1,
           .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
           .defaults = window_defaults({{"group", int64_t{1}}}),
           .rule = conv_rule,
           .reference = conv_reference}};
}

}  // namespace npurt
