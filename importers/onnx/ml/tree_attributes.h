// Reads the two forms in which a node's attributes describe trees.
#pragma once

#include <string>
#include <vector>

#include "importers/onnx/lowering.h"
#include "importers/onnx/ml/forest.h"

namespace npurt::onnx {

// From the attribute, or from its form that can hold doubles.
std::vector<double> reals_or_tensor(const Lowering& node, const std::string& name);

// The form of the classifier and the regressor. Each tree's nodes follow its root, up to the next root.
Forest numbered_forest(const Lowering& node, const std::string& vote_prefix, int64_t targets);

// TreeEnsemble's form.
Forest indexed_forest(const Lowering& node);

}  // namespace npurt::onnx
