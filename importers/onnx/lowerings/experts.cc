// Mixtures of experts: GroupedMatMul, and ONNX Runtime's MoE and QMoE as its CPU computes them.
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "graph/compose/activations.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/lowerings/scaled_weights.h"

namespace npurt::onnx {
namespace {

// The core ops take each expert's rows together, so the choices are sorted, and put back afterwards.
class Routing {
 public:
  // `chosen` is [tokens, choices], and `experts` is a scalar.
  Routing(Composer& graph, ValueId chosen, ValueId experts) : graph_(graph), chosen_(chosen) {
    const ValueId count = graph.add("Mul", {graph.size_list(chosen, 0), graph.size_list(chosen, 1)});
    const ValueId all = graph.iota(experts);
    const ValueId listed = look_up(graph, all, graph.reshape(chosen, count));
    const std::vector<ValueId> sorted =
        graph.add_multi("TopK", {listed, count}, {{"largest", int64_t{0}}}, 2);
    experts_ = sorted[0];
    order_ = sorted[1];
    const ValueId is_up_to = graph.add("LessOrEqual", {listed, graph.unsqueeze(all, {1})});
    ends_ = graph.reduce("ReduceSum", graph.cast(is_up_to, DType::kI64), {1}, false);
  }

  ValueId ends() const { return ends_; }
  // A row of `x` [tokens, depth] for each choice.
  ValueId sorted_rows(ValueId x) const {
    return graph_.add("Gather", {x, graph_.add("Div", {order_, graph_.size(chosen_, 1)})});
  }
  // Adds to each of those its expert's row of `bias`, unless that is kNoValue.
  ValueId biased(ValueId rows, ValueId bias) const {
    return bias == kNoValue ? rows : graph_.add("Add", {rows, graph_.add("Gather", {bias, experts_})});
  }
  // As [tokens, choices, columns].
  ValueId by_token(ValueId rows) const {
    const ValueId places =
        graph_.add("ScatterElements", {order_, order_, graph_.iota(graph_.size(order_, 0))});
    return graph_.add("Gather", {rows, graph_.reshape(places, graph_.shape(chosen_))});
  }

 private:
  Composer& graph_;
  ValueId chosen_;
  ValueId experts_;
  ValueId order_;
  ValueId ends_;
};

ValueId expert_bias(Lowering& node, int input, ValueId experts, ValueId columns) {
  return node.has(input) ? shaped_input(node, input, "the bias", {experts, columns}) : kNoValue;
}

void lower_grouped_matmul(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the input", 2);
  ValueId weights = expect_rank(node, node.input(1), "the weights", 3);
  if (node.flag("transB")) weights = node.transpose(weights, {0, 2, 1});
  const ValueId chosen = shaped_input(node, 2, "group_indices", {node.size_list(x, 0), any_size(node)});
  const Routing routing(node, chosen, node.size(weights, 0));
  const ValueId y = node.add("GroupedMatMul", {routing.sorted_rows(x), weights, routing.ends()});
  const ValueId bias = expert_bias(node, 3, node.size_list(weights, 0), node.size_list(weights, 2));
  node.result(routing.by_token(routing.biased(y, bias)));
}

// The numbers of the inputs of one of an expert's two layers.
struct LayerInputs {
  int weights;
  int bias;
  int scales = -1;
  int zero_points = -1;
  std::string_view bits;  // The attribute that overrides expert_weight_bits.
};

constexpr int kRouterWeights = 14;

bool is_quantized_mixture(const Lowering& node) { return node.op() == "QMoE"; }
bool is_gated(const Lowering& node) { return node.text("activation_type", "relu") == "swiglu"; }

int64_t bits_of(const Lowering& node, const LayerInputs& layer) {
  return is_quantized_mixture(node) ? node.integer(layer.bits, node.integer("expert_weight_bits", 4)) : 8;
}

// Old files give an expert's matrix the sizes of its transpose, so only their product counts.
int64_t weights_of_an_expert(Lowering& node, const LayerInputs& layer) {
  const ValueId weights = expect_rank(node, node.input(layer.weights), "the experts' weights", 3);
  const int64_t bits = bits_of(node, layer);
  if (bits != 2 && bits != 4 && bits != 8) node.refuse("the experts have {} bits; use 2, 4 or 8", bits);
  return checked_mul(checked_mul(node.fixed_size(weights, 1), node.fixed_size(weights, 2)), 8 / bits);
}

ValueId expert_layer(Lowering& node, const Routing& routing, ValueId rows, const LayerInputs& layer,
                     const StackedRows& sizes) {
  ValueId y = kNoValue;
  if (is_quantized_mixture(node)) {
    std::vector<ValueId> inputs =
        stacked_weights(node, {layer.weights, layer.scales, layer.zero_points}, sizes, bits_of(node, layer));
    inputs.insert(inputs.begin(), rows);
    inputs.push_back(routing.ends());
    y = node.add("QuantGroupedMatMul", std::move(inputs),
                 activation_attributes(node, node.integer("block_size", 0)));
  } else {
    const ValueId weights =
        node.reshape_to(node.input(layer.weights), {sizes.matrices, sizes.rows, sizes.length});
    y = node.add("GroupedMatMul", {rows, node.widen(node.transpose(weights, {0, 2, 1})), routing.ends()});
  }
  const ValueId bias = expert_bias(node, layer.bias, node.list({sizes.matrices}), node.list({sizes.rows}));
  return routing.biased(y, bias == kNoValue ? bias : node.widen(bias));
}

ValueId expert_activation(Lowering& node, ValueId x) {
  const std::string name = node.text("activation_type", "relu");
  if (name == "identity") return x;
  if (name == "relu") return node.with_scalar("Max", x, 0);
  if (name == "gelu") return node.add("GeluTanh", {x});
  if (name == "silu") return node.add("Silu", {x});
  if (name != "swiglu") node.refuse("the activation '{}' is not supported; export for the CPU", name);
  if (node.integer("swiglu_fusion", 0) != 1 || node.flag("swiglu_limit_after_activation"))
    node.refuse(
        "swiglu needs interleaved gates (swiglu_fusion = 1) that are clamped first; export for the CPU");
  ValueId gate = node.slice(x, 1, 0, kToEnd, 2);
  ValueId linear = node.slice(x, 1, 1, kToEnd, 2);
  if (const double limit = node.real("swiglu_limit", std::numeric_limits<double>::infinity());
      std::isfinite(limit)) {
    gate = node.with_scalar("Min", gate, limit);
    linear = node.with_scalar("Max", node.with_scalar("Min", linear, limit), -limit);
  }
  return node.add("Mul", {compose::swish(node, gate, node.real("activation_alpha", 1)),
                          node.with_scalar("Add", linear, node.real("activation_beta", 0))});
}

// The shares of the `chosen` experts in each token's result.
ValueId expert_shares(Lowering& node, ValueId logits, ValueId chosen) {
  const auto of_chosen = [&](ValueId all) {
    return node.add("GatherElements", {all, chosen}, {{"axis", int64_t{1}}});
  };
  const bool normalizes = node.integer("normalize_routing_weights", 0) == 1;
  if (node.has(kRouterWeights)) {
    const ValueId given =
        of_chosen(node.widen(shaped_input(node, kRouterWeights, "router_weights", {node.shape(logits)})));
    if (!normalizes) return given;
    const ValueId sums = node.reduce("ReduceSum", given, {1}, true);
    return node.add("Where", {node.with_scalar("Equal", sums, 0), sums, node.add("Div", {given, sums})});
  }
  if (normalizes || is_quantized_mixture(node)) return node.add("Softmax", {of_chosen(logits)});
  return of_chosen(node.add("Softmax", {logits}));
}

void lower_mixture(Lowering& node, const LayerInputs& up, const LayerInputs& down, int third_layer) {
  if (node.has(third_layer)) node.refuse("a third layer (fc3) is not supported; export for the CPU");
  const ValueId x = node.widen(node.input(0));
  const int64_t experts = node.fixed_size(node.input(up.weights), 0);
  const int64_t k = node.integer("k", 1);
  node.require(k >= 1 && k <= experts, "k is {}, but there are {} experts", k, experts);
  const int64_t hidden =
      node.known_size(x, -1) ? node.fixed_size(x, -1) : node.fixed_size(node.input(down.weights), 1);
  const int64_t inner = hidden > 0 ? weights_of_an_expert(node, down) / hidden : 0;
  const int64_t first_columns = is_gated(node) ? checked_mul(2, inner) : inner;
  node.require(inner > 0 && weights_of_an_expert(node, up) == checked_mul(first_columns, hidden),
               "the experts' weights do not suit a hidden size of {}", hidden);

  const ValueId flat = node.add("Flatten", {x}, {{"axis", int64_t{-1}}});
  const ValueId logits =
      node.widen(shaped_input(node, 1, "router_probs", {node.size_list(flat, 0), node.list({experts})}));
  // Of experts with equal scores, the last one wins.
  const ValueId from_last =
      node.add_multi("TopK", {node.slice(logits, 1, -1, -kToEnd, -1), node.list({k})}, {}, 2)[1];
  const ValueId chosen = node.add("Sub", {node.index(experts - 1), from_last});
  const Routing routing(node, chosen, node.index(experts));
  ValueId rows = expert_layer(node, routing, routing.sorted_rows(flat), up, {experts, first_columns, hidden});
  rows = expert_layer(node, routing, expert_activation(node, rows), down, {experts, hidden, inner});
  const ValueId terms =
      node.add("Mul", {routing.by_token(rows), node.unsqueeze(expert_shares(node, logits, chosen), {2})});
  const ValueId y = node.reshape(node.reduce("ReduceSum", terms, {1}, false), node.shape(x));
  node.result(node.cast(y, node.dtype(node.input(0))));
}

void lower_moe(Lowering& node) {
  lower_mixture(node, {.weights = 2, .bias = 3}, {.weights = 4, .bias = 5}, 6);
}

void lower_quantized_moe(Lowering& node) {
  if (node.text("quant_type", "int") != "int" || node.integer("weights_prepacked", 0) == 1)
    node.refuse("only integer weights that are not packed for a GPU are supported; export for the CPU");
  lower_mixture(
      node, {.weights = 2, .bias = 4, .scales = 3, .zero_points = 11, .bits = "fc1_expert_weight_bits"},
      {.weights = 5, .bias = 7, .scales = 6, .zero_points = 12, .bits = "fc2_expert_weight_bits"}, 8);
}

}  // namespace

std::vector<LoweringDef> expert_lowerings() {
  return {
      {"GroupedMatMul", "transB", lower_grouped_matmul},
      {"MoE",
       "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
       "swiglu_limit swiglu_limit_after_activation use_sparse_mixer",
       lower_moe,
       "No fc3, and swiglu is interleaved. use_sparse_mixer has no effect, as on ONNX Runtime's CPU.",
       kMicrosoftDomain},
      {"QMoE",
       "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits "
       "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights "
       "quant_type swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer "
       "weights_prepacked",
       lower_quantized_moe,
       "As for MoE. Constant integer weights of 2, 4 or 8 bits. With blocks, accuracy_level 4 quantises the "
       "activations to int8.",
       kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
