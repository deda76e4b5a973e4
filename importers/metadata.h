// Text that travels with a model and changes no result. docs/metadata.md lists npurt's own keys.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace npurt {

// Keys and texts are any bytes.
using Metadata = std::map<std::string, std::string, std::less<>>;

// Holds a JSON list of texts or of integers.
inline std::string labels_key(std::string_view output) { return "npurt.labels." + std::string(output); }

// Holds one of these two, for an output that stands for something other than a tensor of numbers.
inline std::string form_key(std::string_view output) { return "npurt.form." + std::string(output); }
inline constexpr const char* kZipMapForm = "zipmap";  // The labels name the columns of its last axis.
inline constexpr const char* kLabelForm = "label";    // Its elements are indices into the labels.

// Bytes that are not UTF-8 become U+FFFD.
std::string labels_json(std::span<const std::string_view> labels);
std::string labels_json(std::span<const int64_t> labels);
// For each axis a number, a name or null.
std::string sizes_json(std::span<const DeclaredDim> dims);

}  // namespace npurt
