// What npu-inspect finds in a model, and the two ways it tells it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/file/model_file.h"
#include "runtime/report/step_report.h"

namespace npurt {

// As indices in the list of weights.
struct Quantization {
  std::optional<size_t> scale;
  std::optional<size_t> zero_point;
  Shape group_sizes;
};

struct WeightInfo {
  std::string name;
  StorageDesc desc;
  int64_t bytes = 0;
  int64_t padding_bytes = 0;  // Among `bytes`.
  std::optional<Quantization> quantization;
};

// Those of subgraphs too. One that is shared is listed once, under its first name.
std::vector<WeightInfo> list_weights(const Graph& graph);

struct Inspection {
  std::span<const Port> required_inputs() const {
    return std::span(file.graph.inputs).first(file.graph.inputs.size() - file.optional.defaults.size());
  }
  std::span<const Port> optional_inputs() const {
    return std::span(file.graph.inputs).last(file.optional.defaults.size());
  }

  ModelFile file;
  std::string_view imported_from;  // As in OpenedModel.
  std::vector<WeightInfo> weights;
  bool verified = false;
  std::optional<PlanReport> plan;
};

std::string inspection_text(const Inspection& inspection);
// Keys are only ever added.
std::string inspection_json(const Inspection& inspection);

}  // namespace npurt
