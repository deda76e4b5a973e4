#include "importers/onnx/scope.h"

#include <algorithm>

#include "graph/compose/folding.h"
#include "graph/limits.h"
#include "importers/onnx/custom_lowering.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/node_order.h"
#include "importers/onnx/op_versions.h"

namespace npurt::onnx {
namespace {

constexpr int kOldestOpset = 7;

}  // namespace

ValueId Operand::tensor() const {
  if (kind == Kind::kTensor) return values[0];
  fail(ErrorCode::kUnsupported, "{} stands where only a tensor is supported; join or unpack it first",
       is_sequence() ? "a sequence" : "an empty optional");
}

const std::vector<ValueId>& Operand::sequence() const {
  if (kind != Kind::kSequence) fail(ErrorCode::kInvalidModel, "a sequence is expected");
  return values;
}

ImportState::ImportState(const ModelProto& model, TensorReader& tensors)
    : model(model), tensors(tensors), nodes_left(kMaxNodes) {
  for (const FunctionProto& function : model.functions) {
    functions[{function.domain, function.name, function.overload}] = &function;
  }
}

bool ImportState::attempt(std::string_view group, std::string_view name, FunctionRef<void()> step) {
  return npurt::attempt(blockers, group, name, step, [&] { return nodes_left < 0; });
}

Scope::Scope(ImportState& state, Draft& draft) : state_(state), draft_(draft), opsets_(state.model.opsets) {}

Scope::Scope(Scope& outer, Draft& draft)
    : state_(outer.state_),
      draft_(draft),
      outer_(&outer),
      depth_(outer.depth_ + 1),
      opsets_(outer.opsets_),
      prefix_(outer.prefix_),
      arguments_(outer.arguments_) {
  if (depth_ <= kMaxNesting) return;
  state_.nodes_left = -1;  // Ends the import: a function that calls itself twice would get here 2^64 times.
  fail(ErrorCode::kUnsupported, "subgraphs and function calls nest more than {} deep", kMaxNesting);
}

Operand Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->names_.find(name);
    if (found == scope->names_.end()) continue;
    if (found->second.kind == Operand::Kind::kBlocked) throw Blocked{};
    Operand operand = found->second;
    for (ValueId& value : operand.values) value = draft_.bring(scope->draft_, value);
    return operand;
  }
  fail(ErrorCode::kInvalidModel, "nothing defines the tensor '{}'", name);
}

std::optional<Tensor> Scope::folded(std::string_view name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) return outer_->folded(name);
  return folded_tensor(Composer(draft_.builder()), found->second.tensor());
}

void Scope::define(std::string_view name, Operand operand) {
  if (operand.kind == Operand::Kind::kTensor) {
    ValueId& id = operand.values[0];
    std::string full_name = value_name(name);
    if (const Value& value = draft_.graph().values[id]; !value.name.empty() && value.name != full_name) {
      id =
          value.constant ? draft_.builder().constant(value.constant) : draft_.builder().add("Identity", {id});
    }
    draft_.graph().values[id].name = std::move(full_name);
  }
  names_[name] = std::move(operand);
}

std::vector<Operand> Scope::lower(const GraphProto& graph, const std::vector<Operand>& inputs) {
  if (inputs.size() > graph.inputs.size()) {
    fail(ErrorCode::kInvalidModel, "its body takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  state_.nodes_left -= std::ssize(graph.nodes) + std::ssize(graph.outputs) + 1;
  if (state_.nodes_left < 0) {
    fail(ErrorCode::kUnsupported, "its functions and subgraphs expand to over {} nodes", kMaxNodes);
  }
  const size_t earlier_blockers = state_.blockers.size();
  state_.surveyed.insert(&graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string_view name = graph.inputs[i].name;
    const bool is_unnamed =
        inputs[i].kind == Operand::Kind::kTensor && draft_.graph().values[inputs[i].tensor()].name.empty();
    if (is_unnamed) draft_.graph().values[inputs[i].tensor()].name = prefix_ + std::string(name);
    names_[name] = inputs[i];
  }
  const NodeOrder order = order_nodes(graph);
  define_initializers(graph, [&](std::string_view name) { return order.needed_names.contains(name); });

  ValueInfos infos;
  for (const ValueInfoProto& info : graph.outputs) infos[info.name] = &info;
  for (const ValueInfoProto& info : graph.value_infos) infos[info.name] = &info;
  for (const NodeProto* node : order.nodes) {
    const size_t known = state_.blockers.size();
    if (state_.attempt(group(*node), node_name(*node), [&] { lower_node(*node, infos); })) continue;
    if (state_.blockers.size() == known)
      state_.blockers.push_back({ErrorCode::kUnsupported, group(*node), node_name(*node), ""});
    survey_inside(*node, depth_);
    for (const std::string_view name : node->outputs) define_stand_in(name, infos[name]);
  }

  std::vector<Operand> outputs;
  for (const ValueInfoProto& output : graph.outputs) {
    state_.attempt("outputs", output.name, [&] { outputs.push_back(find(output.name)); });
  }
  if (state_.blockers.size() > earlier_blockers || outputs.size() < graph.outputs.size()) throw Blocked{};
  return outputs;
}

std::string Scope::value_name(std::string_view name) const {
  const auto renamed = output_names_.find(name);
  return renamed != output_names_.end() ? renamed->second : prefix_ + std::string(name);
}

// A node without a name goes by its first output's.
std::string Scope::node_name(const NodeProto& node) const {
  return prefix_ + std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

std::string Scope::group(const NodeProto& node) const {
  const auto opset = opsets_.find(node.domain);
  return fmt::format("{}{}{} (opset {})", node.domain, node.domain.empty() ? "" : ".", node.op,
                     opset == opsets_.end() ? "unknown" : std::to_string(opset->second));
}

const FunctionProto* Scope::find_function(const NodeProto& node) const {
  const auto found = state_.functions.find({node.domain, node.op, node.overload});
  if (found == state_.functions.end()) return nullptr;
  return node.domain.empty() && find_lowering({}, node.op) != nullptr ? nullptr : found->second;
}

const CustomOp* Scope::find_custom(const NodeProto& node) const {
  return state_.custom_ops.empty() ? nullptr : find_custom_op(state_.custom_ops, custom_op_name(node));
}

void Scope::define_initializers(const GraphProto& graph, FunctionRef<bool(std::string_view)> is_needed) {
  const auto define_from = [&](std::string_view name, const auto& proto) {
    if (!is_needed(name) || names_.contains(name)) return;
    names_[name] = {Operand::Kind::kBlocked};
    state_.attempt("initializers", name,
                   [&] { define(name, Operand::of(draft_.builder().constant(state_.tensors.read(proto)))); });
  };
  for (const TensorProto& tensor : graph.initializers) define_from(tensor.name, tensor);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) define_from(tensor.values.name, tensor);
}

// Where the model declares what a blocked node gives, the nodes after it can still be tried in full.
void Scope::define_stand_in(std::string_view name, const ValueInfoProto* info) {
  const std::optional<DType> dtype = info != nullptr ? dtype_from_number(info->type) : std::nullopt;
  names_[name] = dtype && info->dims
                     ? Operand::of(draft_.builder().input(value_name(name), *dtype, info->dims))
                     : Operand{Operand::Kind::kBlocked};
}

void Scope::lower_node(const NodeProto& written, ValueInfos& infos) {
  std::optional<NodeProto> substituted;
  if (std::ranges::any_of(written.attributes, [](const AttributeProto& a) { return !a.reference.empty(); })) {
    substituted = with_arguments(written);
  }
  const NodeProto& node = substituted ? *substituted : written;
  check_known(node);
  for (const std::string_view name : node.outputs) {
    if (!name.empty() && names_.contains(name)) {
      fail(ErrorCode::kInvalidModel, "it overwrites the input or initializer '{}'", name);
    }
  }
  current_node_ = node_name(node);
  draft_.builder().set_origin(current_node_);
  if (const CustomOp* op = find_custom(node)) {
    std::vector<const ValueInfoProto*> declared;
    for (const std::string_view name : node.outputs) declared.push_back(infos[name]);
    const auto opset = opsets_.find(node.domain);
    Lowering lowering(*this, node, opset != opsets_.end() ? opset->second : 1);
    return lower_custom(lowering, node, *op, declared);
  }
  if (const FunctionProto* function = find_function(node)) return call(*function, node);

  Lowering lowering(*this, node, opsets_.at(node.domain));
  const int64_t before = std::ssize(draft_.graph().nodes) + state_.nodes_left;
  find_lowering(node.domain, node.op)->lower(lowering);
  // One node may lower to thousands. It, and the bodies that it inlined, are counted already.
  state_.nodes_left -=
      std::max<int64_t>(std::ssize(draft_.graph().nodes) + state_.nodes_left - before - 1, 0);
  for (const std::string_view name : node.outputs) {
    lowering.require(name.empty() || names_.contains(name), "the op has no output for '{}'", name);
  }
}

NodeProto Scope::with_arguments(const NodeProto& node) const {
  NodeProto result = node;
  result.attributes.clear();
  for (const AttributeProto& attribute : node.attributes) {
    const AttributeProto* source =
        attribute.reference.empty() ? &attribute : find_attribute(arguments_, attribute.reference);
    if (source == nullptr || source->type == AttributeProto::Type::kUnset) continue;
    if (source != &attribute && source->graph && !source->graph->outer_names.empty()) {
      fail(ErrorCode::kUnsupported,
           "a subgraph that is passed to a function uses outer names; inline the function");
    }
    result.attributes.emplace_back(*source).name = attribute.name;
  }
  return result;
}

void Scope::check_known(const NodeProto& node) const {
  if (find_custom(node) != nullptr) return;
  const FunctionProto* function = find_function(node);
  const LoweringDef* def = find_lowering(node.domain, node.op);
  if (function == nullptr && node.domain == "com.microsoft.nchwc") {
    fail(ErrorCode::kUnsupported,
         "ONNX Runtime has laid the weights out for one processor, and the file does not say which; use the "
         "original model, or save it at the level ORT_ENABLE_EXTENDED");
  }
  if (function == nullptr && def == nullptr) {
    fail(
        ErrorCode::kUnsupported,
        "the op is not supported; export the model with the ops in docs/operators.md, define this one as "
        "a function of the model, or supply it yourself (npurt_options_add_op, and npu-convert --custom-op)");
  }
  const auto opset = opsets_.find(node.domain);
  if (function == nullptr && opset == opsets_.end()) {
    fail(ErrorCode::kInvalidModel, "the model imports no opset for its domain");
  }
  if (function == nullptr) check_version(*def, node, opset->second);
  std::string unknown;
  int count = 0;
  for (const AttributeProto& attribute : node.attributes) {
    const bool is_known = function != nullptr
                              ? find_attribute(function->attributes, attribute.name) != nullptr
                              : lists_word(def->attributes, attribute.name);
    if (!is_known) unknown += fmt::format("{}'{}'", count++ == 0 ? "" : ", ", attribute.name);
  }
  if (count == 0) return;
  const bool is_old = function == nullptr && node.domain.empty() && opset->second < kOldestOpset;
  fail(ErrorCode::kUnsupported, "the attribute{} {} {} not supported; {}", count > 1 ? "s" : "", unknown,
       count > 1 ? "are" : "is",
       is_old ? "move the model to opset 7 or later with onnx.version_converter"
              : fmt::format("export the model without {}", count > 1 ? "them" : "it"));
}

void Scope::call(const FunctionProto& function, const NodeProto& node) {
  const GraphProto& body = function.body;
  if (node.outputs.size() > body.outputs.size()) {
    fail(ErrorCode::kInvalidModel, "the function has only {} outputs", body.outputs.size());
  }
  Scope callee(*this, draft_);
  callee.outer_ = nullptr;
  callee.prefix_ = node_name(node) + "/";
  for (const auto& [domain, version] : function.opsets) callee.opsets_[domain] = version;
  // The first match wins, so the call's attributes hide the defaults.
  callee.arguments_ = node.attributes;
  callee.arguments_.insert(callee.arguments_.end(), function.attributes.begin(), function.attributes.end());
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) callee.output_names_[body.outputs[i].name] = value_name(node.outputs[i]);
  }

  std::vector<Operand> inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Operand{} : find(name));
  inputs.resize(std::max(inputs.size(), body.inputs.size()));
  const std::vector<Operand> outputs = callee.lower(body, inputs);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) define(node.outputs[i], outputs[i]);
  }
}

void Scope::survey_inside(const NodeProto& node, int depth) {
  if (depth >= kMaxNesting) return;
  const auto survey = [&](const GraphProto& body) {
    if (!state_.surveyed.insert(&body).second) return;
    for (const NodeProto& inner : body.nodes) {
      if (find_function(inner) != nullptr || opsets_.contains(inner.domain) ||
          find_lowering(inner.domain, inner.op) == nullptr) {
        state_.attempt(group(inner), node_name(inner), [&] { check_known(inner); });
      }
      survey_inside(inner, depth + 1);
    }
  };
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph) survey(*attribute.graph);
  }
  if (const FunctionProto* function = find_function(node)) survey(function->body);
}

}  // namespace npurt::onnx
