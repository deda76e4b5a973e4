// The graph as a rewrite sees and edits it.
//
// A sweep visits each node once, in order, after its inputs have taken their final form. Values are
// reference-counted, so a replacement takes away at once the nodes and weights that only the old node needed.
#pragma once

#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "fusion/rewrites/common_subexpressions.h"
#include "fusion/rewrites/fold/folding_budget.h"
#include "graph/op_def.h"

namespace npurt::rewrites {

class Rewriter;

// Returns whether it replaced the node. A rule that does not match leaves the graph as it was.
using Rule = bool (*)(Rewriter&, const Node&);

bool apply_first(std::span<const Rule> rules, Rewriter& r, const Node& node);

class Rewriter {
 public:
  // Every node, visited or added, goes through `simplifications` and is merged with an equal one.
  Rewriter(Graph& graph, std::span<const Rule> simplifications, FoldingBudget budget = {});

  // Offers `rule` each of the graph's nodes that the simplifications leave.
  void sweep(FunctionRef<bool(Rewriter&, const Node&)> rule);

  // Whole only between sweeps.
  const Graph& graph() const { return graph_; }
  const FoldingBudget& budget() const { return budget_; }

  // Adding a node or a constant invalidates references to values, but not to nodes.
  const Value& value(ValueId id) const { return graph_.values[id]; }
  DType dtype(ValueId id) const { return value(id).dtype; }
  // -1 where it is unknown.
  int rank(ValueId id) const { return value(id).dims ? static_cast<int>(value(id).dims->size()) : -1; }
  const Dims& dims(ValueId id) const { return graph_.dims(id); }

  // Null for inputs and constants, and between sweeps.
  const Node* producer(ValueId id) const { return states_[id].producer; }
  // How many operands and graph outputs take the value's elements. Shape nodes do not.
  int readers(ValueId id) const { return states_[id].readers; }

  ValueId constant(std::shared_ptr<const StoredTensor> stored, std::string name = {});
  ValueId constant(const Tensor& tensor, std::string name = {});
  ValueId scalar(DType dtype, double number);
  ValueId integers(const std::vector<int64_t>& numbers);

  // The new node carries the name of the one being visited.
  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  // A node like `model`, which may be of another graph, on other inputs.
  std::vector<ValueId> add_like(const Node& model, std::vector<ValueId> inputs);

  // Whatever reads the outputs of the node being visited is to read `results`, which take over the outputs'
  // names unless they have their own. Returns true, for the rule to return.
  bool replace(const Node& node, std::vector<ValueId> results);
  // The same for one value, which may be the result of a node that is yet to be visited.
  void redirect(ValueId from, ValueId to);
  // Changes an earlier node in place. `operand` is a constant, and the node's result keeps its sizes.
  void set_operand(const Node& node, size_t index, ValueId operand);
  void set_name(ValueId id, std::string name) { graph_.values[id].name = std::move(name); }

 private:
  struct State {
    Node* producer = nullptr;
    ValueId replacement = kNoValue;
    int references = 0;  // Readers, Shape nodes and holds.
    int readers = 0;
  };

  void count_references();
  ValueId new_value(Value value);
  ValueId current(ValueId id) const;
  bool is_unused(const Node& node) const;
  void remove(Node& node);
  // Infers and simplifies a node whose operands are counted already. Returns it where it stays.
  const Node* append(Node node);

  void retain(const Node& reader, ValueId operand);
  void drop(const Node& reader, ValueId operand);
  ValueId hold(ValueId id);
  void collect_garbage();

  Graph& graph_;
  std::span<const Rule> simplifications_;
  FoldingBudget budget_;
  ShapeEnv env_{ShapeEnv::Mode::kProve};
  Shape zeros_;  // One for each of env_'s symbols.

  std::deque<Node> nodes_;  // Those visited or added in this sweep; a removed one has no op.
  std::vector<State> states_;
  CommonSubexpressions known_;
  std::string origin_;
  std::vector<ValueId> held_;     // What rules have made during this visit, kept alive until it ends.
  std::vector<ValueId> dropped_;  // What has lost a reference during this visit.
};

}  // namespace npurt::rewrites
