// The IR: values in SSA form and the nodes that compute them, in execution order.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/stored_tensor.h"
#include "graph/attributes.h"
#include "graph/parameters.h"
#include "graph/sizes/dim.h"

namespace npurt {

struct OpDef;

using ValueId = int;
inline constexpr ValueId kNoValue = -1;  // An optional input that is left out.

// Integer and bool tensors up to this many elements have their contents tracked.
inline constexpr int64_t kMaxContents = 64;

struct Value {
  std::string name;  // The source model's; empty for a value that npurt introduced.
  std::shared_ptr<const StoredTensor> constant;

  // The rest is inferred, and never saved.
  DType dtype = DType::kF32;
  std::optional<Dims> dims;      // Empty where not even the rank is known.
  std::optional<Dims> contents;  // The elements, row-major, where they follow from sizes and constants.
};

struct Node {
  const OpDef* op = nullptr;
  std::string name;  // Of the source model's node that it came from.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  Parameters parameters;  // From its rule.

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  // Of an op that works along one axis.
  int axis() const { return static_cast<int>(parameters.as<Axis>().axis); }
};

struct DeclaredDim {
  int64_t size = -1;  // -1 where it is open.
  std::string name;   // Of an open size; may be empty.
};

// An input or output as the model declares it. Several outputs may be one value, which may also be an
// input or a constant.
struct Port {
  std::string name;
  ValueId value = kNoValue;
  DType dtype = DType::kF32;
  // Empty where the rank is open. An output's are a description only, and nothing relies on them.
  std::optional<std::vector<DeclaredDim>> dims;
};

// Whether the declaration allows these sizes.
bool admits(const Port& port, const Shape& sizes);

// A subgraph is a graph too. It captures nothing: what it needs from outside is among its inputs.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  // Only where they are known.
  const Dims& dims(ValueId value) const { return values[value].dims.value(); }
  DType dtype(ValueId value) const { return values[value].dtype; }
};

// Who writes and who reads each value, as indices of nodes.
struct Uses {
  explicit Uses(const Graph& graph);
  std::vector<int> producer;                // -1 for inputs and constants.
  std::vector<std::vector<int>> consumers;  // Once for each input that reads it.
  std::vector<bool> is_output;
};

// Drops the nodes that no output needs and the values that nothing names, and renumbers the rest.
void remove_dead_code(Graph& graph);

// "node 'conv1' (Conv)"
std::string node_label(const Node& node);
// "float32 [batch,3,224,224]"
std::string port_type_text(const Port& port);

}  // namespace npurt
