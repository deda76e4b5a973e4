#include "convert/weights/kept_layers.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

void collect_layer_names(const Graph& graph, std::vector<std::string>& names) {
  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) collect_layer_names(*subgraph, names);
    if (const std::optional<WeightedNode> found = weights_of(graph, uses, node))
      names.push_back(layer_name(node, found->weight_name));
  }
}

}  // namespace

const std::string& layer_name(const Node& node, const std::string& weight_name) {
  return node.name.empty() ? weight_name : node.name;
}

bool is_kept(std::span<const std::string> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

void check_kept_layers(const Graph& graph, std::span<const std::string> patterns) {
  constexpr size_t kExamples = 3;
  if (patterns.empty()) return;
  std::vector<std::string> names;
  collect_layer_names(graph, names);
  for (const std::string& pattern : patterns) {
    const auto matches_some = [&](const std::string& tried) {
      return std::ranges::any_of(names, [&](const std::string& name) { return is_kept({&tried, 1}, name); });
    };
    if (matches_some(pattern)) continue;
    std::string hint = "the model has none with float weights";
    if (matches_some('*' + pattern + '*')) {
      hint = fmt::format("it stands for a whole name, so write '*{}*'", pattern);
    } else if (!names.empty()) {
      hint = fmt::format("--json lists their names, such as '{}'",
                         fmt::join(std::span(names).first(std::min(names.size(), kExamples)), "', '"));
    }
    fail(kInvalid, "--keep-float '{}' matches no layer; {}", pattern, hint);
  }
}

}  // namespace npurt
