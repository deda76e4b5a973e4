#include "runtime/state/fingerprint.h"

#include <fmt/ranges.h>

#include <bit>

#include "graph/op_def.h"
#include "runtime/file/model_file_checksum.h"

namespace npurt {

void Fingerprint::add(const Graph& graph) {
  for (const Value& value : graph.values) {
    if (value.constant) weights_.push_back(value.constant);
  }
  for (const Node& node : graph.nodes) {
    structure_ +=
        fmt::format("{}({})({})", node.op->name, fmt::join(node.inputs, ","), fmt::join(node.outputs, ","));
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (attribute == *node.op->defaults.find(name)) continue;
      structure_ += name + '=';
      add(attribute);
    }
  }
}

void Fingerprint::add(const Attribute& attribute) {
  const auto add_real = [&](double number) {
    structure_ += fmt::format("{},", std::bit_cast<uint64_t>(number));
  };
  if (const auto* integer = std::get_if<int64_t>(&attribute)) structure_ += std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&attribute)) add_real(*real);
  if (const auto* text = std::get_if<std::string>(&attribute)) structure_ += *text;
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute))
    structure_ += fmt::format("{}", fmt::join(*integers, ","));
  if (const auto* reals = std::get_if<std::vector<double>>(&attribute)) {
    for (const double number : *reals) add_real(number);
  }
  if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute)) add(**body);
  structure_ += ';';
}

uint64_t Fingerprint::value() const {
  std::call_once(once_, [&] {
    std::string all = structure_;
    for (const std::shared_ptr<const StoredTensor>& weight : weights_) {
      const auto bytes = static_cast<size_t>(storage_bytes(weight->desc));
      all += fmt::format("{},", weight_checksum({weight->data, bytes}));
    }
    value_ = weight_checksum(std::as_bytes(std::span(all)));
  });
  return value_;
}

}  // namespace npurt
