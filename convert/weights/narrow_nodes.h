// Writes the nodes that replace a product or a Gather once its weights are narrow.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "convert/weights/weight_codes.h"
#include "convert/weights/weighted_nodes.h"

namespace npurt {

// How a matrix is stored, and what its product does with the input.
struct Form {
  WeightFormat format;
  bool is_rotated = false;
  bool rounds_input = false;     // To int8, in the weights' groups.
  bool splits_outliers = false;  // See outlier_channels.h.
};

struct Encoded {
  Form form;
  std::string reason;                          // For the report.
  std::shared_ptr<const StoredTensor> values;  // Null where the weights stay.
  std::shared_ptr<const StoredTensor> scales;
  std::shared_ptr<const StoredTensor> input_factors;     // See channel_balance.h. May be null.
  std::shared_ptr<const StoredTensor> outlier_channels;  // Both are null unless the form splits them off.
  std::shared_ptr<const StoredTensor> outlier_rows;
};

// Appends them to `nodes`, and their new values to `graph`. The ops compute in float32, so a model in a half
// type gets casts around them.
void append_narrow(Graph& graph, const Node& node, const WeightedNode& weighted, const Encoded& encoded,
                   std::vector<Node>& nodes);

}  // namespace npurt
