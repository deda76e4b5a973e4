// The names of one ONNX graph, subgraph or function call, and the walk that lowers its nodes.
#pragma once

#include <set>
#include <unordered_map>

#include "base/function_ref.h"
#include "graph/custom_op.h"
#include "importers/blockers.h"
#include "importers/draft.h"
#include "importers/metadata.h"
#include "importers/onnx/tensor_reader.h"

namespace npurt::onnx {

struct LoweringDef;

// What an ONNX name stands for. Sequences and optionals exist only during the import: a sequence is a list
// of tensors, or else packed (packed_sequence.h), and an optional is its element or nothing.
struct Operand {
  enum class Kind { kNothing, kTensor, kSequence, kPackedSequence, kBlocked };

  static Operand of(ValueId tensor) { return {Kind::kTensor, {tensor}}; }
  static Operand of(std::vector<ValueId> elements) { return {Kind::kSequence, std::move(elements)}; }

  bool is_sequence() const { return kind == Kind::kSequence || kind == Kind::kPackedSequence; }
  // These refuse the other kinds.
  ValueId tensor() const;
  const std::vector<ValueId>& sequence() const;

  Kind kind = Kind::kNothing;
  std::vector<ValueId> values;
  DType empty_dtype = DType::kF32;  // Of a sequence that has no element to tell it.
};

// What all the scopes of one import share.
struct ImportState {
  ImportState(const ModelProto& model, TensorReader& tensors);

  // Runs `step`, and records the Error that it throws, if any. Returns whether it finished.
  bool attempt(std::string_view group, std::string_view name, FunctionRef<void()> step);

  const ModelProto& model;
  TensorReader& tensors;
  std::span<const CustomOp> custom_ops;
  // By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions;
  std::set<const GraphProto*> surveyed;  // Those whose unknown ops and attributes are on the list.
  std::vector<Blocker> blockers;
  Metadata metadata;      // What lowerings add to the model's own.
  int64_t nodes_left;     // A few nested functions or loops could otherwise expand without end.
  int64_t next_seed = 1;  // For random ops that state none.
};

class Scope {
 public:
  // For the model's graph.
  Scope(ImportState& state, Draft& draft);
  // For a subgraph, which sees the names of `outer`. It is inlined where `draft` is that of `outer`.
  Scope(Scope& outer, Draft& draft);

  ImportState& state() const { return state_; }
  Draft& draft() const { return draft_; }
  // The name of the node that is being lowered.
  const std::string& current_node() const { return current_node_; }

  // Throws Blocked where the name's producer is.
  Operand find(std::string_view name) const;
  // The elements of a tensor that find() finds, if they follow from constants in the graph that defines it.
  std::optional<Tensor> folded(std::string_view name) const;
  // Gives a tensor the name too, through an Identity if it has one already.
  void define(std::string_view name, Operand operand);

  // Lowers the graph with `inputs` for its inputs, and gives its outputs. An input beyond those must be
  // defined already or be an initializer. Throws Blocked if it adds to the blockers.
  std::vector<Operand> lower(const GraphProto& graph, const std::vector<Operand>& inputs = {});

 private:
  using ValueInfos = std::unordered_map<std::string_view, const ValueInfoProto*>;

  std::string value_name(std::string_view name) const;
  std::string node_name(const NodeProto& node) const;
  std::string group(const NodeProto& node) const;
  const FunctionProto* find_function(const NodeProto& node) const;
  const CustomOp* find_custom(const NodeProto& node) const;

  void define_initializers(const GraphProto& graph, FunctionRef<bool(std::string_view)> is_needed);
  void define_stand_in(std::string_view name, const ValueInfoProto* info);
  void lower_node(const NodeProto& written, ValueInfos& infos);
  NodeProto with_arguments(const NodeProto& node) const;
  void check_known(const NodeProto& node) const;
  void call(const FunctionProto& function, const NodeProto& node);
  // Records what can be told about the nodes inside `node` without lowering them.
  void survey_inside(const NodeProto& node, int depth);

  ImportState& state_;
  Draft& draft_;
  const Scope* outer_ = nullptr;
  int depth_ = 0;
  std::string current_node_;
  std::unordered_map<std::string_view, Operand> names_;

  // These change inside a function.
  Opsets opsets_;
  std::string prefix_;  // Keeps the names of two calls apart.
  std::vector<AttributeProto> arguments_;
  std::map<std::string_view, std::string> output_names_;  // The caller's.
};

}  // namespace npurt::onnx
