#include "convert/weights/narrow_nodes.h"

#include "formats/quantized/group_sizes.h"
#include "formats/quantized/quantize.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

ValueId add_value(Graph& graph, Value value) {
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size()) - 1;
}

}  // namespace

void append_narrow(Graph& graph, const Node& node, const WeightedNode& weighted, const Encoded& encoded,
                   std::vector<Node>& nodes) {
  const auto append = [&](std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                          bool is_last) {
    const ValueId output = is_last ? node.outputs[0] : add_value(graph, {});
    complete_node(nodes.emplace_back(
        Node{find_op(op), node.name, std::move(inputs), std::vector{output}, std::move(attributes)}));
    return output;
  };
  const auto cast = [&](ValueId value, DType to, bool is_last) {
    return append("Cast", {value}, nominal_cast(to), is_last);
  };
  const DType dtype = weighted.gives_float32 ? DType::kF32 : weighted.matrix.stored->desc.dtype;
  std::vector<ValueId> inputs{node.inputs[weighted.is_table && !weighted.gives_float32 ? 1 : 0],
                              add_value(graph, {weighted.weight_name, encoded.values})};
  if (encoded.scales) inputs.push_back(add_value(graph, {weighted.weight_name + ".scale", encoded.scales}));
  const ValueId factors =
      encoded.input_factors ? add_value(graph, {weighted.weight_name + ".input_scale", encoded.input_factors})
                            : kNoValue;
  const bool is_f32 = dtype == DType::kF32;
  const int64_t group = encoded.form.format.group_size;
  Attributes attributes{{"group_sizes", pack_group_sizes({1, 1, group})}};
  ValueId result = kNoValue;
  if (weighted.is_table) {
    attributes.set("non_negative", node.attributes.integer("non_negative"));
    result = append("QuantGather", inputs, attributes, is_f32 && factors == kNoValue);
    if (factors != kNoValue) result = append("Mul", {result, factors}, {}, is_f32);
  } else {
    if (!is_f32) inputs[0] = cast(inputs[0], DType::kF32, false);
    ValueId outliers = kNoValue;
    if (encoded.form.splits_outliers) {
      const ValueId channels =
          add_value(graph, {weighted.weight_name + ".outlier_channels", encoded.outlier_channels});
      const ValueId rows = add_value(graph, {weighted.weight_name + ".outlier_rows", encoded.outlier_rows});
      outliers = append("Gather", {inputs[0], channels}, {{"axis", int64_t{-1}}}, false);
      outliers = append("MatMul", {outliers, rows}, {}, false);
    }
    if (encoded.form.is_rotated) {
      inputs.resize(quantized::kRotationFactors, kNoValue);
      inputs.push_back(factors);
    } else if (factors != kNoValue) {
      inputs[0] = append("Mul", {inputs[0], factors}, {}, false);
    }
    if (encoded.form.rounds_input) {
      attributes.set("activations",
                     std::string(quant_mode_name(group == 0 ? QuantMode::kPerToken : QuantMode::kPerGroup)));
      attributes.set("activation_group", group);
    }
    result = append("QuantMatMul", inputs, attributes, is_f32 && outliers == kNoValue);
    if (outliers != kNoValue) result = append("Add", {result, outliers}, {}, is_f32);
  }
  if (!is_f32) cast(result, dtype, true);
}

}  // namespace npurt
