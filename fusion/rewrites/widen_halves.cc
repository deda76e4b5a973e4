#include "fusion/rewrites/widen_halves.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/placement/half_products.h"
#include "graph/half_precision.h"
#include "graph/infer.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// It needs no inference. Half weights that only quantized ops read do not count.
bool has_halves(const Graph& graph) {
  const auto names_half = [](const Attributes::Entry& entry) {
    const auto* number = std::get_if<int64_t>(&entry.second);
    return (entry.first == "to" || entry.first == "dtype") && number != nullptr &&
           is_half(static_cast<DType>(*number));
  };
  const auto is_half_weight = [&](ValueId id) {
    return id != kNoValue && graph.values[id].constant && is_half(graph.values[id].constant->desc.dtype);
  };
  const auto brings_halves = [&](const Node& node) {
    return node.op->kind == OpKind::kCustom || std::ranges::any_of(node.attributes.entries(), names_half) ||
           (node.op->element_use != ElementUse::kStored &&
            std::ranges::any_of(node.inputs, is_half_weight)) ||
           std::ranges::any_of(subgraphs_of(node),
                               [](const auto& named) { return has_halves(*named.second); });
  };
  return std::ranges::any_of(graph.inputs, is_half, &Port::dtype) ||
         std::ranges::any_of(graph.nodes, brings_halves);
}

// For each value, whether its elements reach an output with nothing but moves between.
std::vector<bool> find_leaving_values(const Graph& graph) {
  std::vector<bool> leaves(graph.values.size());
  for (const Port& port : graph.outputs) leaves[port.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!moves_elements(*node) || !leaves[node->outputs[0]]) continue;
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) leaves[input] = true;
    }
  }
  return leaves;
}

bool is_cpu(const Target& target) { return target.runs_bytecode() && !target.has_own_memory(); }

class Widener {
 public:
  // `graph` is inferred.
  Widener(Graph& graph, const Target& target)
      : graph_(graph), target_(target), leaves_(find_leaving_values(graph)) {
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) forms_.push_back({graph.dtype(id), id});
  }

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) place(std::move(node));
    for (Port& port : graph_.outputs) port.value = declared(port.value);
    remove_dead_code(graph_);
  }

 private:
  // What stands for a value of the original graph. A half one starts with one form, and gets the other when
  // a reader needs it.
  struct Forms {
    DType dtype;
    ValueId declared;
    ValueId wide = kNoValue;
    bool is_computed = false;  // `declared` is then only a rounding of `wide`.
  };

  bool is_half_value(ValueId id) const { return id != kNoValue && is_half(forms_[id].dtype); }
  bool is_computed(ValueId id) const { return id != kNoValue && forms_[id].is_computed; }

  ValueId cast(ValueId id, DType to) {
    if (graph_.dtype(id) == to) return id;
    const ValueId result = add_like(id, to);
    complete_node(graph_.nodes.emplace_back(
        Node{find_op("Cast"), origin_, {id}, {result}, {{"to", static_cast<int64_t>(to)}}}));
    return result;
  }

  ValueId add_like(ValueId id, DType dtype) {
    Value value{.name = graph_.values[id].name, .dtype = dtype, .dims = graph_.values[id].dims};
    graph_.values.push_back(std::move(value));
    return static_cast<ValueId>(graph_.values.size()) - 1;
  }

  // Lets wide() give a constant for a constant. Otherwise a plan casts it, once.
  void widen_now(ValueId id) {
    const std::shared_ptr<const StoredTensor> stored = graph_.values[id].constant;
    if (!stored || !is_half_value(id) || forms_[id].wide != kNoValue) return;
    forms_[id].wide = add_like(id, DType::kF32);
    graph_.values.back().constant = std::make_shared<const StoredTensor>(as_stored(to_float32(*stored)));
  }

  ValueId declared(ValueId id) {
    if (id == kNoValue) return id;
    Forms& forms = forms_[id];
    if (forms.declared == kNoValue) forms.declared = cast(forms.wide, forms.dtype);
    return forms.declared;
  }

  ValueId wide(ValueId id) {
    if (!is_half_value(id)) return declared(id);
    // Shape rules and bytecode look into small constants.
    if (const auto& stored = graph_.values[id].constant;
        stored && element_count(stored->desc.base_sizes) <= kMaxContents)
      widen_now(id);
    Forms& forms = forms_[id];
    if (forms.wide == kNoValue) forms.wide = cast(forms.declared, DType::kF32);
    return forms.wide;
  }

  // The form that costs nothing and has lost nothing.
  ValueId original(ValueId id) { return is_computed(id) ? wide(id) : declared(id); }

  void define_as_computed(ValueId id, ValueId wide) { forms_[id] = {forms_[id].dtype, kNoValue, wide, true}; }

  bool computes(const Node& node) const {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return is_half_value(id); })) return false;
    if (!moves_elements(node)) return node.op->element_use != ElementUse::kStored;
    // A cache takes its new entries in its own dtype, and so can grow in place.
    if (!is_computed(node.inputs[0]) && leaves_[node.outputs[0]]) return false;
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return is_computed(id); });
  }

  void place(Node node) {
    origin_ = node.name;
    widen_subgraphs(node);
    if (node.op->role(0) == InputRole::kSizes) {
      node.inputs[0] = original(node.inputs[0]);
    } else if (is_cast(node)) {
      return place_cast(std::move(node));
    } else if (computes(node)) {
      if (target_.has_own_memory()) note_half_product(node, forms_[node.inputs[0]].dtype);
      // The CPU chooses a convolution's method by its weights, once if they are constants.
      if (is_cpu(target_) && node.op->kind == OpKind::kConv) widen_now(node.inputs[1]);
      for (ValueId& input : node.inputs) input = wide(input);
      for (const ValueId output : node.outputs) {
        if (!is_half_value(output)) continue;
        graph_.values[output].dtype = DType::kF32;
        define_as_computed(output, output);
      }
    } else {
      for (ValueId& input : node.inputs) input = declared(input);
    }
    graph_.nodes.push_back(std::move(node));
  }

  void widen_subgraphs(Node& node) const {
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      try {
        if (std::optional<Graph> widened = widen_halves(*subgraph, target_))
          node.attributes.set(name, std::make_shared<const Graph>(std::move(*widened)));
      } catch (const Error& error) {
        // A branch that cannot run is an error only in a run that takes it.
        if (error.code() != ErrorCode::kInvalidArgument) throw;
      }
    }
  }

  void place_cast(Node node) {
    const ValueId input = node.inputs[0];
    const ValueId output = node.outputs[0];
    const DType to = forms_[output].dtype;
    if (is_half(to) && (is_nominal_cast(node) || to == forms_[input].dtype))
      return define_as_computed(output, cast(wide(input), DType::kF32));
    if (to == DType::kF32 && is_half_value(input)) {
      forms_[output].declared = wide(input);
      return;
    }
    node.inputs[0] = original(input);
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  const Target& target_;
  const std::vector<bool> leaves_;
  std::vector<Forms> forms_;
  std::string origin_;
};

}  // namespace

std::optional<Graph> widen_halves(const Graph& graph, const Target& target) {
  if (!has_halves(graph)) return std::nullopt;
  Graph widened = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(widened, env);
  Widener(widened, target).run();
  if (target.has_own_memory()) choose_half_factors(widened, env);
  if (is_cpu(target)) pack_weights_for(target, widened);
  return widened;
}

}  // namespace npurt
