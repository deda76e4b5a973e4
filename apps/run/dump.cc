#include "apps/run/dump.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "apps/common/printable.h"
#include "graph/infer.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

bool has_value(const Graph& graph, const std::string& name);

bool has_value_inside(const Node& node, const std::string& name) {
  return std::ranges::any_of(subgraphs_of(node),
                             [&](const auto& body) { return has_value(*body.second, name); });
}

bool has_value(const Graph& graph, const std::string& name) {
  return std::ranges::count(graph.values, name, &Value::name) > 0 ||
         std::ranges::any_of(graph.nodes, [&](const Node& node) { return has_value_inside(node, name); });
}

// The last name that the nodes of one origin give.
std::string result_of(const Graph& graph, const std::string& origin) {
  std::string result;
  for (const Node& node : graph.nodes) {
    if (node.name == origin && !graph.values[node.outputs[0]].name.empty())
      result = graph.values[node.outputs[0]].name;
  }
  return result;
}

std::string why_missing(const Graph& graph, const std::string& name, bool is_converted) {
  if (const auto count = std::ranges::count(graph.values, name, &Value::name); count > 1) {
    if (std::ranges::find(graph.values, name, &Value::name)->constant)
      return fmt::format("conversion made {} weights of it; give the source model", count);
    return fmt::format("{} tensors have that name, from the bodies of control ops; dump those ops' outputs",
                       count);
  }
  for (const Node& node : graph.nodes) {
    if (has_value_inside(node, name)) {
      return fmt::format(
          "it is inside {}, whose body may run many times or never; make it an output of the body",
          node_label(node));
    }
  }
  if (const std::string result = result_of(graph, name); !result.empty())
    return fmt::format("that is a node, whose result is '{}'", result);
  return fmt::format("no tensor has that name{}. --dump '*' shows those that are computed",
                     is_converted
                         ? ", unless conversion merged it away: then give the source model, or convert "
                           "with --no-rewrite"
                         : "");
}

std::vector<ValueId> find_values(const Graph& graph, const std::vector<std::string>& names,
                                 bool is_converted) {
  const std::unordered_map<std::string, ValueId> named = values_by_name(graph);
  std::vector<ValueId> found;
  for (const std::string& name : names) {
    if (named.contains(name)) {
      found.push_back(named.at(name));
      if (is_converted && graph.values[found.back()].constant) {
        fmt::print(stderr,
                   "warning: '{}' is dumped as converted, so perhaps scaled, transposed or quantised\n",
                   printable(name));
      }
      continue;
    }
    const size_t before = found.size();
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) {
        const std::string& own = graph.values[output].name;
        if (named.contains(own) && fnmatch(name.c_str(), own.c_str(), 0) == 0) found.push_back(output);
      }
    }
    if (found.size() == before)
      fail(ErrorCode::kInvalidArgument, "cannot dump '{}': {}", name, why_missing(graph, name, is_converted));
  }
  return found;
}

}  // namespace

std::unordered_map<std::string, ValueId> values_by_name(const Graph& graph) {
  std::unordered_map<std::string, ValueId> named{{"", kNoValue}};
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const auto [entry, is_new] = named.emplace(graph.values[id].name, id);
    if (!is_new) entry->second = kNoValue;
  }
  std::erase_if(named, [](const auto& entry) { return entry.second == kNoValue; });
  return named;
}

void add_outputs(Graph& graph, std::span<const ValueId> values) {
  if (values.empty()) return;
  Graph inferred = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(inferred, env);
  for (const ValueId value : values)
    graph.outputs.push_back({graph.values[value].name, value, inferred.dtype(value)});
}

DumpedModel open_with_dumps(const std::string& path, const std::vector<std::string>& names, bool rewrite,
                            const VerifyFlags& verify, int threads, const std::vector<std::string>& fed) {
  DumpedModel model;
  const auto add_dumps = [&](Graph& graph, bool is_converted) {
    if (names.empty()) return;
    const std::vector<ValueId> values = find_values(graph, names, is_converted);
    model.dumps = values.size();
    add_outputs(graph, values);
  };
  const OpenOptions options{.import = {.kept = names, .fed = fed},
                            .rewrite = rewrite,
                            .after_import = [&](Graph& graph) { add_dumps(graph, false); },
                            .threads = threads};
  OpenedModel opened = verify.open(path, options);
  model.file = std::move(opened.file);
  if (opened.imported_from.empty()) add_dumps(model.file.graph, true);
  return model;
}

}  // namespace npurt
