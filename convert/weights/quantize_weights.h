// Gives products with constant matrices, and embedding tables, narrow weights.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "convert/trials/feedback_cycles.h"
#include "convert/trials/probe_inputs.h"
#include "convert/weights/weight_codes.h"
#include "graph/graph.h"

namespace npurt {

struct WeightOptions {
  WeightType type = WeightType::kF32;
  std::optional<int64_t> group_size;  // 0 is one scale for each output channel.
  bool full_range = false;
  std::vector<std::string> keep_float;  // Patterns, as for is_kept().
  // Either may be empty. Trials measure how sensitive the outputs are to each layer.
  std::function<void(size_t done, size_t layers)> on_trial;
  std::function<void(size_t done, size_t layers)> on_progress;
};

// Refuses settings that do not go together.
void check_weight_options(const WeightOptions& options);

// A node with weights, and what became of them.
struct LayerReport {
  std::string name;
  std::string op;
  std::string stored;  // "int4 in groups of 32"; empty where the weights stayed in float.
  std::string reason;  // Why they stayed, or are stored otherwise than the type's default.
};

// `graph` comes from open_model(). Afterwards its weights are in their storage formats again.
std::vector<LayerReport> quantize_weights(Graph& graph, const WeightOptions& options, const States& states,
                                          SampleInputs samples);

}  // namespace npurt
