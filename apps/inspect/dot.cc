#include "apps/inspect/dot.h"

#include <fmt/format.h>

#include <algorithm>

#include "apps/common/printable.h"
#include "graph/infer.h"
#include "graph/op_def.h"
#include "runtime/report/describe_step.h"

namespace npurt {
namespace {

// The vertices that write one tensor, which are several for the parts of a Concat. A weight has none.
using Writers = std::vector<int>;

// One line of a quoted label. Graphviz reads HTML entities there too, and refuses very long labels.
std::string label_line(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string line;
  for (const char letter : printable(text.substr(0, kLongest))) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
    if (letter == '&') line += "amp;";
  }
  return text.empty() ? "" : line + (text.size() > kLongest ? "...\\n" : "\\n");
}

std::string first_lines(const std::vector<std::string>& texts) {
  constexpr size_t kShown = 6;
  std::string lines;
  for (size_t index = 0; index < std::min(texts.size(), kShown); ++index) lines += label_line(texts[index]);
  return texts.size() > kShown ? lines + label_line(fmt::format("and {} more", texts.size() - kShown))
                               : lines;
}

std::string buffer_type(const Variant& variant, ValueId buffer) {
  const Plan& plan = variant.plan;
  const Value& value = plan.graph.values[buffer];
  const auto blocking = plan.blocked.find(buffer);
  return fmt::format("{} {} {}", dtype_name(value.dtype),
                     dims_text(plan.base_dims(buffer), variant.symbol_names),
                     blocking == plan.blocked.end() ? "ND" : blocking->second.name);
}

std::string_view look_of(const KernelReport& kernel) {
  if (kernel.is_conversion) return "style=filled, fillcolor=khaki";
  if (kernel.is_reference || kernel.is_fallback) return "style=filled, fillcolor=mistyrose";
  return kernel.at_bind ? "style=dotted" : "style=filled, fillcolor=aliceblue";
}

class Drawing {
 public:
  std::vector<Writers> add_inputs(const std::vector<Port>& ports) {
    std::vector<Writers> inputs;
    for (const Port& port : ports) inputs.push_back({add_vertex("shape=oval", label_line(port.name), {})});
    return inputs;
  }

  // `variables` starts with the inputs.
  void add_plan(const Variant& variant, const LinearGraph& linear, std::vector<Writers> variables) {
    const Graph& graph = variant.plan.graph;
    variables.resize(linear.variables.size());
    std::vector<Writers> inputs;
    for (const int variable : variant.ports.inputs) inputs.push_back(variables[variable]);
    start(graph, inputs);
    for (const Step& step : variant.plan.steps) add_step(variant, step);
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      const ValueId value = graph.outputs[index].value;
      const SegmentPorts::Output& output = variant.ports.outputs[index];
      if (output.variable >= 0) variables[output.variable] = writers_[value];
      if (output.port >= 0) add_output(graph.outputs[index], {writers_[value], buffer_type(variant, value)});
    }
    for (const SegmentPorts::Alias& alias : variant.ports.aliases)
      variables[alias.to] = variables[alias.from];
    for (const Instruction& instruction : std::span(linear.code).subspan(variant.ports.end))
      add_instruction(linear, instruction, variables);
  }

  void add_unplanned(Graph graph, const std::vector<Writers>& inputs) {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(graph, env);
    start(graph, inputs);
    const auto operand = [&](ValueId id) {
      const Value& value = graph.values[id];
      return Operand{writers_[id], fmt::format("{} {}", dtype_name(value.dtype),
                                               value.dims ? env.text(*value.dims) : "of any rank")};
    };
    for (const Node& node : graph.nodes) add_node(node, operand, writers_);
    for (const Port& port : graph.outputs) add_output(port, operand(port.value));
  }

  std::string text() const {
    return "digraph model {\n  node [shape=box, fontsize=10];\n  edge [fontsize=9];\n" + body_ + "}\n";
  }

 private:
  struct Operand {
    Writers writers;
    std::string type;
  };

  void start(const Graph& graph, const std::vector<Writers>& inputs) {
    writers_.assign(graph.values.size(), {});
    for (size_t index = 0; index < inputs.size(); ++index)
      writers_[graph.inputs[index].value] = inputs[index];
  }

  int add_vertex(std::string_view look, const std::string& label, const std::vector<Operand>& operands) {
    std::vector<std::string> weights;
    for (const Operand& operand : operands) {
      if (operand.writers.empty()) weights.push_back(operand.type);
      for (const int writer : operand.writers)
        body_ += fmt::format("  v{} -> v{} [label=\"{}\"];\n", writer, vertices_, label_line(operand.type));
    }
    body_ += fmt::format("  v{} [{}, label=\"{}{}\"];\n", vertices_, look, label, first_lines(weights));
    return vertices_++;
  }

  void add_output(const Port& port, const Operand& operand) {
    add_vertex("shape=oval", label_line(port.name), {operand});
  }

  void add_step(const Variant& variant, const Step& step) {
    const KernelReport kernel = describe_step(variant, step, nullptr);
    std::vector<Operand> operands;
    for (const ValueId buffer : step.reads)
      operands.push_back({writers_[buffer], buffer_type(variant, buffer)});
    const std::string place = variant.device != nullptr ? " on " + kernel.device : "";
    const std::string title = fmt::format("{}{}: {}", kernel.kernel, place, fmt::join(kernel.ops, " "));
    const int vertex = add_vertex(look_of(kernel), label_line(title) + first_lines(kernel.nodes), operands);
    for (const ValueId buffer : step.writes) {
      if (std::ranges::count(step.reads, buffer) > 0) writers_[buffer].clear();  // As a transfer does.
      writers_[buffer].push_back(vertex);
    }
  }

  void add_node(const Node& node, FunctionRef<Operand(ValueId)> operand, std::vector<Writers>& writers) {
    std::vector<Operand> operands;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) operands.push_back(operand(input));
    }
    const int vertex =
        add_vertex("style=dashed", label_line(node.op->name) + label_line(node.name), operands);
    for (const ValueId output : node.outputs) writers[output] = {vertex};
  }

  // One that is planned only when a run reaches it.
  void add_instruction(const LinearGraph& linear, const Instruction& instruction,
                       std::vector<Writers>& variables) {
    const auto operand = [&](int variable) {
      return Operand{variables[variable], linear.variables[variable].value->name};
    };
    if (instruction.kind == Instruction::Kind::kOutput) {
      add_output(linear.graph->outputs[instruction.target], operand(instruction.inputs[0]));
    } else if (instruction.kind == Instruction::Kind::kMove) {
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        const Writers& from = variables[instruction.inputs[i]];
        variables[instruction.outputs[i]].insert(variables[instruction.outputs[i]].end(), from.begin(),
                                                 from.end());
      }
    } else {
      add_node({instruction.node->op, instruction.node->name, instruction.inputs, instruction.outputs},
               operand, variables);
    }
  }

  std::string body_;
  int vertices_ = 0;
  std::vector<Writers> writers_;  // For each value of the graph that is being drawn.
};

}  // namespace

std::string plan_dot(const Model& model) {
  Drawing drawing;
  const std::vector<Writers> inputs = drawing.add_inputs(model.graph().inputs);
  if (const std::shared_ptr<const Variant>& variant = model.planner().planned_ahead()) {
    drawing.add_plan(*variant, model.planner().linear(), inputs);
  } else {
    drawing.add_unplanned(model.graph(), inputs);
  }
  return drawing.text();
}

}  // namespace npurt
