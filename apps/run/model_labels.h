// The names of an output's classes, where a model's metadata has them.
#pragma once

#include <string>
#include <vector>

#include "importers/metadata.h"

namespace npurt {

// From the output's own key, or else from Ultralytics' `names`. Empty where neither holds labels.
std::vector<std::string> labels_in(const Metadata& metadata, const std::string& output);

}  // namespace npurt
