// Ops that the host program supplies.
//
// A saved graph holds the core op Custom(attributes..., inputs...), which names the host's op and declares
// its outputs. The source node's attributes are its first inputs, as constants. It cannot run: when a model
// loads, CustomBindings puts the host's functions in its place.
#pragma once

#include <functional>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "graph/op_def.h"

namespace npurt {

inline constexpr std::string_view kCustomOpName = "Custom";

// What is fixed about one use of an op.
struct CustomNode {
  std::string name;
  int64_t version = 0;  // Of the op's domain.
  std::vector<std::pair<std::string, Tensor>> attributes;
};

struct CustomOp {
  // An input that is left out has no data. The others' data is not to be read by `shape`.
  using Shaper = std::function<void(const CustomNode&, std::span<const Tensor>, std::span<Tensor> outputs)>;
  using Compute = std::function<void(const CustomNode&, std::span<const Tensor>, std::span<const Tensor>)>;

  std::string name;  // "domain.Op"; ONNX's own domain is "ai.onnx".
  Compute compute;   // Empty for an op that is only to be converted.
  Shaper shape;      // Sets each output's dtype and shape. If it is empty, they are those of input 0.
};

// Null where there is none.
const CustomOp* find_custom_op(std::span<const CustomOp> ops, std::string_view name);

// Asks the op about `count` outputs. A null input is one that is left out, and `size` turns sizes to numbers.
std::vector<Value> custom_outputs(const CustomOp& op, const CustomNode& node,
                                  std::span<const Value* const> inputs, int count,
                                  const std::function<int64_t(const Dim&)>& size);

// The attributes of a Custom node. The outputs' constant sizes are declared and the others left open.
Attributes custom_attributes(const CustomOp& op, const CustomNode& node, std::span<const Value> outputs);

// What a Custom node declares.
std::vector<Port> declared_outputs(const RuleContext& node);

// It must outlive the graphs that it has bound, which are not to be saved.
class CustomBindings {
 public:
  CustomBindings();
  ~CustomBindings();

  // Reaches into subgraphs. Refuses by name all the ops that `ops` lacks.
  void bind(Graph& graph, std::span<const CustomOp> ops);

  struct Binding;

 private:
  bool bind(Graph& graph, std::span<const CustomOp> ops, std::vector<std::string>& missing);

  std::list<Binding> bindings_;
};

}  // namespace npurt
