// The initializers that a model also lists as inputs, and whether they are settings or weights.
#pragma once

#include <vector>

#include "importers/onnx/proto.h"

namespace npurt::onnx {

struct InputDefault {
  const ValueInfoProto* input;
  const TensorProto* value;
};

// In the order of the inputs. Before IR version 4 every initializer had to be listed, and none could be fed.
// One that its input's declaration does not allow is a constant too.
std::vector<InputDefault> find_input_defaults(const ModelProto& model);

// Whether they seem to be the model's weights, which some exporters list as a matter of course. Only as
// constants are weights packed, folded and quantized.
bool look_like_weights(const GraphProto& graph, const std::vector<InputDefault>& defaults);

}  // namespace npurt::onnx
