// The names of an output's classes, where a model's metadata has them.
#pragma once

#include <string>
#include <vector>

#include "importers/metadata.h"

namespace npurt {

// From the output's own key, or else from Ultralytics' `names`. Empty where neither holds labels.
std::vector<std::string> labels_in(const Metadata& metadata, const std::string& output);

// Those that the output's elements are indices into. Empty for an output of any other form.
std::vector<std::string> element_labels(const Metadata& metadata, const std::string& output);

}  // namespace npurt
