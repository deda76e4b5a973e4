// Replaces products with constant matrices by QuantMatMul.
#pragma once

#include <string>
#include <vector>

#include "convert/weight_codes.h"
#include "graph/graph.h"

namespace npurt {

struct WeightOptions {
  WeightType type = WeightType::kF32;
  int64_t group_size = 0;  // 0 takes the type's own.
  bool full_range = false;
};

// A node with weights, and what became of them.
struct LayerReport {
  std::string name;
  std::string op;
  std::string stored;  // "int4, groups of 32"; empty where the weights stayed in float.
  std::string reason;  // Why they stayed, or are stored otherwise than was asked.
};

// `graph` comes from convert_onnx(). Afterwards its weights are in their storage formats again.
std::vector<LayerReport> quantize_weights(Graph& graph, const WeightOptions& options);

}  // namespace npurt
