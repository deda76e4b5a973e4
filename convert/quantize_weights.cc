#include "convert/quantize_weights.h"

#include "formats/group_sizes.h"
#include "fusion/weight_layouts.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

ValueId add_constant(Graph& graph, const Tensor& tensor, std::string name) {
  if (tensor.data == nullptr) return kNoValue;
  graph.values.push_back({std::move(name), std::make_shared<const StoredTensor>(as_stored(tensor))});
  return static_cast<ValueId>(graph.values.size()) - 1;
}

}  // namespace

std::vector<LayerReport> quantize_weights(Graph& graph, const WeightOptions& options) {
  if (options.type == WeightType::kF32) return {};
  WeightFormat format{options.type, options.group_size, options.full_range};
  if (format.type == WeightType::kInt4 && format.group_size == 0) format.group_size = 32;
  ThreadPool pool(0);
  std::vector<LayerReport> layers;
  for (Node& node : graph.nodes) {
    if (node.op->name != "MatMul") continue;
    const Value weight = graph.values[node.inputs[1]];
    if (!weight.constant || weight.constant->desc.dtype != DType::kF32) continue;
    const Shape& sizes = weight.constant->desc.base_sizes;
    if (sizes.size() != 2 || element_count(sizes) == 0) continue;
    const WeightCodes codes = encode_weights(to_plain(*weight.constant), format, pool);
    layers.push_back({node.name, "MatMul", std::string(weight_type_name(format.type))});
    node.op = find_op("QuantMatMul");
    node.inputs = {node.inputs[0], add_constant(graph, codes.values, weight.name),
                   add_constant(graph, codes.scales, weight.name + ".scale")};
    node.attributes = {{"group_sizes", pack_group_sizes({1, 1, format.group_size})}};
    if (is_integer(codes.values.dtype)) {
      node.attributes.set("activations", std::string(format.group_size == 0 ? "per_token" : "per_group"));
      node.attributes.set("activation_group", format.group_size);
    }
    complete_node(node);
  }
  pack_weights(graph);
  return layers;
}

}  // namespace npurt
