// What an ONNX model says of itself and of its outputs' sizes. None of it changes a result.
#pragma once

#include <span>

#include "importers/metadata.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

// Its properties, and the fields of its header.
Metadata model_metadata(const ModelProto& model);

// Names the open sizes of the graph's outputs, one for each of `declared`. Where a declaration says something
// else of a size that stays open, it goes into the metadata: exporters leave stale sizes behind, so no port
// takes them.
void describe_outputs(std::span<const ValueInfoProto> declared, Graph& graph, Metadata& metadata);

}  // namespace npurt::onnx
