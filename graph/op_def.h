// What defines an op: its attributes, its type and shape rule, and its reference.
#pragma once

#include <span>
#include <string_view>

#include "base/error.h"
#include "graph/graph.h"
#include "graph/shape_env.h"

namespace npurt {

// A node as its rule sees it. A rule tells what it knows in this order: dtypes, then ranks, then
// sizes and contents. Any question may throw Undecided, and what was told until then stands.
class RuleContext {
 public:
  RuleContext(Graph& graph, Node& node, ShapeEnv& env) : graph_(graph), node_(node), env_(env) {}

  ShapeEnv& env() const { return env_; }
  const Attributes& attributes() const { return node_.attributes; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has(int input) const { return node_.input(input) != kNoValue; }

  // What is known of an input, without throwing Undecided.
  const Value& value(int input) const;
  DType dtype(int input) const { return value(input).dtype; }
  const Dims& dims(int input) const;
  int rank(int input) const { return static_cast<int>(dims(input).size()); }

  // An input's elements, for a rule that cannot do without them. Where they come from run-time data,
  // the plan is cut before this node. contents() keeps sizes symbolic; the others fix the numbers.
  Dims contents(int input) const;
  std::vector<int64_t> integers(int input) const;
  std::vector<double> reals(int input) const;

  // Outputs start with the dtype of input 0.
  void set_dtype(int output, DType dtype) { result(output).dtype = dtype; }
  // When proving, gives the output unknown sizes in case the rule gets no further.
  void set_rank(int output, int rank);
  void set_dims(int output, Dims dims) { result(output).dims = std::move(dims); }
  // Ignored unless the output is a small int32, int64 or bool tensor.
  void set_contents(int output, Dims contents);
  void set_resolved(Dims resolved) { node_.resolved = std::move(resolved); }

  // Wraps a negative axis once, and checks the range.
  int wrap_axis(int64_t axis, int rank) const;
  Dims broadcast(const Dims& a, const Dims& b) const;

  // infer_node() adds the node, the op and the input shapes to the message.
  template <typename... Args>
  void require(bool condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (!condition) fail(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...);
  }

 private:
  Value& result(int output) { return graph_.values[node_.outputs[output]]; }

  Graph& graph_;
  Node& node_;
  ShapeEnv& env_;
};

// What a reference works on. All tensors are plain and the rule has accepted them. The outputs have
// their shapes and hold garbage; at least one is not empty. An input that is left out has no data.
struct ReferenceArgs {
  const Attributes& attributes;
  std::span<const int64_t> resolved;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;

  bool has(size_t input) const { return input < inputs.size() && inputs[input].data != nullptr; }
};

enum class OpKind {
  kOther,
  kElementwise,  // Each output element depends on the same element of the broadcast inputs alone.
  kReshape,      // The output is input 0's elements in the same order.
  kRandom,       // Never folded or merged with an equal node.
  kControl,      // If and Loop, which have no reference: the runtime runs their subgraphs.
};

struct OpDef {
  std::string_view name;
  OpKind kind = OpKind::kOther;
  int min_inputs = 1;  // The first min_inputs may not be left out.
  int max_inputs = 1;
  int outputs = 1;      // kAny where the node decides.
  Attributes defaults;  // Every attribute that the op has.
  void (*rule)(RuleContext&) = nullptr;
  void (*reference)(const ReferenceArgs&) = nullptr;
  // Saved with each node. A change of meaning takes a new version.
  int version = 1;

  static constexpr int kAny = 1 << 30;
};

// Null where there is no such op.
const OpDef* find_op(std::string_view name);
std::span<const OpDef* const> all_ops();

// Fills in default attributes. Refuses unknown ones, wrong kinds and wrong numbers of operands.
void complete_node(Node& node);

}  // namespace npurt
