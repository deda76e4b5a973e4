#include "importers/onnx/input_defaults.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace npurt::onnx {
namespace {

// The sizes have not been checked yet, so they may be anything.
double rough_element_count(const TensorProto& tensor) {
  double count = 1;
  for (const int64_t size : tensor.shape) count *= static_cast<double>(size);
  return count;
}

// These take a constant no faster than any other operand.
bool is_plain_arithmetic(const NodeProto& node) {
  constexpr std::string_view kOps[] = {"Add", "Sub", "Mul",   "Div",     "Min",
                                       "Max", "Sum", "Where", "Greater", "Less"};
  return node.domain.empty() && std::ranges::count(kOps, node.op) > 0;
}

}  // namespace

std::vector<InputDefault> find_input_defaults(const ModelProto& model) {
  constexpr int64_t kFirstIrWithDefaults = 4;
  std::vector<InputDefault> defaults;
  if (model.ir_version < kFirstIrWithDefaults || !model.graph) return defaults;
  std::unordered_map<std::string_view, const TensorProto*> initializers;
  for (const TensorProto& tensor : model.graph->initializers) initializers.emplace(tensor.name, &tensor);
  for (const ValueInfoProto& input : model.graph->inputs) {
    const auto found = initializers.extract(input.name);
    if (!found) continue;
    const TensorProto& value = *found.mapped();
    if (input.type == value.type && dtype_from_number(value.type) &&
        admits({.dims = input.dims}, value.shape))
      defaults.push_back({&input, &value});
  }
  return defaults;
}

bool look_like_weights(const GraphProto& graph, const std::vector<InputDefault>& defaults) {
  // No author gives more inputs a default by hand, and so few numbers cost next to nothing to leave open.
  constexpr size_t kMostSettings = 16;
  constexpr double kMostSettingElements = 64;
  if (defaults.size() > kMostSettings) return true;
  if (defaults.empty()) return false;

  std::unordered_set<std::string_view> read_by_layers;
  for (const NodeProto& node : graph.nodes) {
    if (is_plain_arithmetic(node)) continue;
    for (const std::string_view name : names_read(node)) read_by_layers.insert(name);
  }
  double all = 0;
  for (const TensorProto& tensor : graph.initializers)
    all += read_by_layers.contains(tensor.name) ? rough_element_count(tensor) : 0;
  double listed = 0;
  for (const InputDefault& entry : defaults)
    listed += read_by_layers.contains(entry.value->name) ? rough_element_count(*entry.value) : 0;
  return listed > kMostSettingElements && listed > all / 2;
}

}  // namespace npurt::onnx
