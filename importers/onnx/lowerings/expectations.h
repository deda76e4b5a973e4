// The checks of graph/compose/expectations.h, and their forms for a node's inputs.
#pragma once

#include "graph/compose/expectations.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {

using compose::SizeLists;

// The input, as the carrier of the check of its own shape.
ValueId shaped_input(Lowering& node, int input, std::string_view role, SizeLists expected);
// An input of one element, without the axes that exporters may have given it.
ValueId scalar_input(Lowering& node, int input, std::string_view role);

}  // namespace npurt::onnx
