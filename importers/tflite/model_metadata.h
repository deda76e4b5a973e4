// What a TFLite file says of itself, and its outputs' labels.
#pragma once

#include <span>

#include "importers/metadata.h"
#include "importers/tflite/model_reader.h"

namespace npurt::tflite {

// `outputs` are those of that subgraph. A model runs without its metadata, so a fault in that is only noted,
// under the key "npurt.tflite.unread".
Metadata read_metadata(ModelReader& reader, int64_t subgraph, std::span<const Port> outputs);

}  // namespace npurt::tflite
