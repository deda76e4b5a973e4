// The layers that the user spares from quantization.
#pragma once

#include <span>
#include <string>

#include "convert/weights/weighted_nodes.h"

namespace npurt {

inline constexpr const char* kKeptFloat = "--keep-float asks for it";

// What the report calls a layer.
const std::string& layer_name(const Node& node, const std::string& weight_name);

// A pattern is a whole name, or a shell pattern for it.
bool is_kept(std::span<const std::string> patterns, const std::string& name);

// Refuses a pattern that matches no node with float weights, in subgraphs either.
void check_kept_layers(const Graph& graph, std::span<const std::string> patterns);

}  // namespace npurt
