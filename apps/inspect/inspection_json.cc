#include "apps/common/json.h"
#include "apps/inspect/inspection.h"

namespace npurt {
namespace {

Json ports_json(std::span<const Port> ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    const Json none = port.dims ? Json::array() : Json();
    Json json{{"name", port.name}, {"dtype", dtype_name(port.dtype)}, {"sizes", none}, {"size_names", none}};
    for (const DeclaredDim& dim : port.dims.value_or(std::vector<DeclaredDim>())) {
      json["sizes"].push_back(dim.size);
      json["size_names"].push_back(dim.name);
    }
    list.push_back(json);
  }
  return list;
}

Json quantization_json(const Quantization& quantization) {
  const auto index = [](const std::optional<size_t>& weight) { return weight ? Json(*weight) : Json(); };
  return {{"scale", index(quantization.scale)},
          {"zero_point", index(quantization.zero_point)},
          {"group_sizes", quantization.group_sizes}};
}

Json weight_json(const WeightInfo& weight) {
  const StorageDesc& desc = weight.desc;
  return {{"name", weight.name},
          {"dtype", dtype_name(desc.dtype)},
          {"base_sizes", desc.base_sizes},
          {"storage_sizes", desc.storage_sizes},
          {"format", format_name(desc.format)},
          {"c0", desc.c0},
          {"bytes", weight.bytes},
          {"padding_bytes", weight.padding_bytes},
          {"quantization", weight.quantization ? quantization_json(*weight.quantization) : Json()}};
}

Json plan_json(const PlanReport& plan) {
  Json kernels = Json::array();
  for (const KernelReport& kernel : plan.kernels) {
    kernels.push_back({{"kernel", kernel.kernel},
                       {"launch", kernel.launch},
                       {"ops", kernel.ops},
                       {"nodes", kernel.nodes},
                       {"outputs", kernel.outputs},
                       {"bytecode", kernel.bytecode},
                       {"reason", kernel.reason},
                       {"device", kernel.device},
                       {"fallback", kernel.is_fallback},
                       {"reference", kernel.is_reference},
                       {"conversion", kernel.is_conversion},
                       {"at_bind", kernel.at_bind}});
  }
  return {{"kernels", kernels}, {"guards", plan.guards}, {"deferred", plan.deferred}};
}

}  // namespace

std::string inspection_json(const Inspection& inspection) {
  const ModelFile& file = inspection.file;
  Json json{{"format_version", file.format_version},     {"producer", file.producer},
            {"nodes", file.graph.nodes.size()},          {"inputs", ports_json(inspection.required_inputs())},
            {"outputs", ports_json(file.graph.outputs)}, {"weights", Json::array()}};
  for (const WeightInfo& weight : inspection.weights) json["weights"].push_back(weight_json(weight));
  json["state"] = Json::array();
  for (const Tie& tie : file.ties) {
    json["state"].push_back(
        {{"input", file.graph.inputs[tie.input].name}, {"output", file.graph.outputs[tie.output].name}});
  }
  json["optional_inputs"] = ports_json(inspection.optional_inputs());
  // Setting each key would search all the earlier ones.
  json["metadata"] = Json::object_t(file.metadata.begin(), file.metadata.end());
  if (inspection.plan) json["plan"] = plan_json(*inspection.plan);
  if (inspection.verified) json["weights_without_checksum"] = file.weights_without_checksum;
  return json_line(json);
}

}  // namespace npurt
