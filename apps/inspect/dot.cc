#include "apps/inspect/dot.h"

#include <fmt/core.h>

#include "apps/common/printable.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// One line of a quoted label. Graphviz reads HTML entities there too.
std::string label_line(std::string_view text) {
  std::string line;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
    if (letter == '&') line += "amp;";
  }
  return text.empty() ? "" : line + "\\n";
}

std::string type_line(const Value& value, const ShapeEnv& env) {
  std::string text(dtype_name(value.dtype));
  if (value.dims) text += ' ' + env.text(*value.dims);
  if (value.constant) text += fmt::format(" {}", format_name(value.constant->desc.format));
  return label_line(text);
}

}  // namespace

std::string graph_dot(Graph graph) {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  std::string dot = "digraph model {\n  node [shape=box, fontsize=10];\n  edge [fontsize=9];\n";
  std::vector<std::string> source(
      graph.values.size());  // The vertex that gives each value; none for weights.
  int vertices = 0;
  const auto add_vertex = [&](std::string_view shape, std::string label, const std::vector<ValueId>& inputs) {
    std::string id = fmt::format("v{}", vertices++);
    for (const ValueId input : inputs) {
      if (input == kNoValue) continue;
      const std::string type = type_line(graph.values[input], env);
      if (source[input].empty()) {
        label += type;
      } else {
        dot += fmt::format("  {} -> {} [label=\"{}\"];\n", source[input], id, type);
      }
    }
    dot += fmt::format("  {} [shape={}, label=\"{}\"];\n", id, shape, label);
    return id;
  };

  for (const Port& port : graph.inputs) source[port.value] = add_vertex("oval", label_line(port.name), {});
  for (const Node& node : graph.nodes) {
    const std::string id = add_vertex("box", label_line(node.op->name) + label_line(node.name), node.inputs);
    for (const ValueId output : node.outputs) source[output] = id;
  }
  for (const Port& port : graph.outputs) add_vertex("oval", label_line(port.name), {port.value});
  return dot + "}\n";
}

}  // namespace npurt
