// Takes the texts and maps out of a model that uses ai.onnx.ml, before it is lowered. Each distinct text of
// the main graph gets a number, in the order in which its nodes name them, and tensors and attributes of
// texts become int64 ones. Ops that only move or look up elements then work on them as on any others.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "importers/blockers.h"
#include "importers/metadata.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

struct TextLabels {
  Metadata metadata;  // The form and the labels of each output that was texts or a ZipMap's.
  std::vector<Blocker> blockers;
  std::list<std::string> messages;  // The new tensors, into which the graph points.
};

TextLabels replace_text_labels(GraphProto& graph);

}  // namespace npurt::onnx
