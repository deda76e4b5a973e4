// DynamicQuantize, and the definitions of the ops that quantized.h describes.
#include "graph/ops/quantized/quantized.h"

#include "formats/quantized/quantize.h"
#include "graph/ops/nn/grouped_matmul.h"
#include "graph/ops/nn/window_rule.h"
#include "graph/ops/quantized/scaled_ops.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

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

}  // namespace

bool quantized::has_int32_sums(const Node& node) {
  return node.op->name == "QuantConv" ||
         (node.op->name == "QuantMatMul" && node.attributes.text("accumulator") == "int32");
}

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
       .defaults = {{"blocks", std::string()},
                    {"columns", int64_t{0}},
                    {"group_sizes", int64_t{0}},
                    {"non_negative", int64_t{0}}},
       .rule = quantized::gather_rule,
       .reference = quantized::gather_reference,
       .element_use = ElementUse::kStored,
       .selects_weights = true},
      {.name = "QuantGroupedMatMul",
       .min_inputs = 3,
       .max_inputs = kQuantGroupEnds + 1,
       .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
       .defaults = {{"activation_group", int64_t{0}},
                    {"activations", std::string("none")},
                    {"group_sizes", int64_t{0}}},
       .rule = quantized::grouped_rule,
       .reference = quantized::grouped_reference,
       .element_use = ElementUse::kStored,
       .selects_weights = true},
      {.name = "QuantMatMul",
       .min_inputs = 2,
       .max_inputs = quantized::kBias + 1,
       .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
       .defaults = {{"accumulator", std::string("float32")},
                    {"activation_group", int64_t{0}},
                    {"activations", std::string("none")},
                    {"blocks", std::string()},
                    {"columns", int64_t{0}},
                    {"group_sizes", int64_t{0}}},
       .rule = quantized::matmul_rule,
       .reference = quantized::matmul_reference,
       .element_use = ElementUse::kStored},
  };
}

std::vector<OpDef> quant_conv_ops() {
  return {{.name = "QuantConv",
           .min_inputs = 2,
           .max_inputs = quantized::kBias + 1,
           .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput},
           .defaults = window_defaults({{"group", int64_t{1}}}),
           .rule = quantized::conv_rule,
           .reference = quantized::conv_reference}};
}

}  // namespace npurt
