// Ops that carry a state along a sequence, other than the recurrent cells, and the gates round them.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/checked.h"
#include "graph/compose/activations.h"
#include "importers/control_nodes.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

// The input, or zeros of those sizes.
ValueId past_or_zeros(Lowering& node, int input, DType dtype, const SizeLists& sizes) {
  return node.has(input) ? node.cast(shaped_input(node, input, "past_state", sizes), dtype)
                         : node.add("Expand", {node.scalar(dtype, 0), node.concat(sizes)});
}

// One zero of padding leaves room for the window even where there are no new samples.
void lower_causal_conv(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the input", 3);
  const ValueId w = expect_rank(node, node.input(1), "the weight", 3);
  const int64_t dilation = node.integer("dilation", 1);
  const std::string activation = node.text("activation", "none");
  node.require(dilation >= 1, "dilation must be positive");
  node.require(activation == "none" || activation == "silu" || activation == "swish",
               "there is no activation '{}'", activation);
  const ValueId history = node.list({checked_mul(node.fixed_size(w, 2) - 1, dilation)});
  const ValueId all =
      node.concat({past_or_zeros(node, 3, node.dtype(x), {node.shape(x, 0, 2), history}), x}, 2);
  const ValueId length = node.size_list(x, 2);
  const ValueId sums = node.add(
      "Conv",
      {expect_shape(node, all, "the weight", w, {node.size_list(x, 1), node.list({1}), any_size(node)}), w,
       node.optional_input(2)},
      {{"group", node.fixed_size(w, 0)}, {"dilations", Shape{dilation}}, {"pads", Shape{0, 1}}});
  node.result(node.first(activation == "none" ? sums : node.add("Silu", {sums}), 2, length));
  node.set_output(1, node.slice_between(all, 2, length, node.add("Add", {length, history})));
}

// Gives the next state and then what is stacked, from the state and each operand's entry for one step.
using ScanStep = FunctionRef<Values(Composer&, ValueId, const Values&)>;

// Along `axis` of the operands, of which all but the first may be kNoValue. Gives the last state, and the
// stacked results with the steps first.
Values scan_along(Lowering& node, int64_t axis, const Values& operands, ValueId state, ScanStep step) {
  Draft& outer = node.scope().draft();
  const auto body = [&](Draft& draft, const Values& inputs) {
    draft.builder().set_origin(node.scope().current_node());
    Composer graph(draft.builder());
    Values entries = operands;
    for (ValueId& entry : entries) {
      if (entry != kNoValue)
        entry = graph.add("Gather", {draft.bring(outer, entry), inputs[0]}, {{"axis", axis}});
    }
    return joined({inputs[1]}, step(graph, inputs[2], entries));
  };
  Values results = add_loop(outer, node.size(operands[0], axis), node.scalar(DType::kBool, 1), {state}, body);
  // Inference leaves a Loop's number of trips open, and takes an open size for one that is not 0.
  for (ValueId& stacked : std::span(results).subspan(1)) {
    if (node.known_size(operands[0], axis) == 0) stacked = node.slice(stacked, 0, 0, 0);
  }
  return results;
}

// A state is [batch, key heads, states of each, key width, value width]. Its queries are rows of a product
// with it.
void lower_linear_attention(Lowering& node, int64_t key_heads, int64_t value_heads) {
  const int64_t query_heads = node.integer("q_num_heads");
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  node.require(key_heads > 0 && query_heads > 0 && heads > 0 && query_heads % key_heads == 0 &&
                   heads % key_heads == 0 && (value_heads == 0 || query_heads == key_heads),
               "the numbers of heads do not suit each other");
  const std::string rule = node.text("update_rule", "gated_delta");
  node.require(rule == "linear" || rule == "gated" || rule == "delta" || rule == "gated_delta",
               "there is no update_rule '{}'", rule);
  node.require(node.has(4) == rule.starts_with("gated") && node.has(5) == rule.ends_with("delta"),
               "decay and beta must be given exactly where the update_rule uses them");

  const ValueId query = expect_rank(node, node.input(0), "query", 3);
  const ValueId tokens = node.shape(query, 0, 2);
  const auto width_of = [&](int input, int64_t count) {
    return node.add("Div", {node.size_list(node.input(input), 2), node.list({count})});
  };
  const ValueId key_width = width_of(0, query_heads);
  const ValueId value_width = width_of(2, heads);
  const ValueId one = node.list({1});
  const ValueId groups = node.list({key_heads});
  const ValueId shared = node.list({heads / key_heads});
  const auto split = [&](int input, std::string_view role, const SizeLists& sizes) {
    const ValueId whole = node.widen(shaped_input(node, input, role, {tokens, any_size(node)}));
    return node.reshape(whole, node.concat(joined({tokens}, sizes)));
  };
  const auto rates = [&] {
    const ValueId for_each_head = node.add(
        "Expand", {node.widen(shaped_input(node, 5, "beta", {tokens, any_size(node)})), node.list({heads})});
    return node.reshape(for_each_head, node.concat({tokens, groups, shared, one, one}));
  };
  const Values operands{
      split(0, "query", {groups, one, node.list({query_heads / key_heads}), key_width}),
      split(1, "key", {groups, one, key_width, one}), split(2, "value", {groups, shared, one, value_width}),
      node.has(4) ? node.add("Exp", {split(4, "decay", {groups, shared, width_of(4, heads), one})})
                  : kNoValue,
      node.has(5) ? rates() : kNoValue};
  const ValueId batch = node.size_list(query, 0);
  const SizeLists state_sizes{batch, node.list({heads}), key_width, value_width};
  const ValueId first = node.reshape(past_or_zeros(node, 3, DType::kF32, state_sizes),
                                     node.concat({batch, groups, shared, key_width, value_width}));
  const Values results =
      scan_along(node, 1, operands, first, [&](Composer& graph, ValueId before, const Values& token) {
        const ValueId decayed = graph.scaled(before, token[3]);
        ValueId update = token[2];
        if (token[4] != kNoValue) {
          const ValueId recalled =
              graph.reduce("ReduceSum", graph.add("Mul", {decayed, token[1]}), {3}, true);
          update = graph.add("Mul", {graph.add("Sub", {update, recalled}), token[4]});
        }
        const ValueId state = graph.add("Add", {decayed, graph.add("Mul", {token[1], update})});
        Values next{state, graph.add("MatMul", {token[0], state})};
        if (node.wants(2)) next.push_back(state);
        return next;
      });

  const auto by_item = [&](ValueId stacked, const SizeLists& rest) {
    Shape order(2 + rest.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[0], order[1]);
    return node.transpose(node.reshape(stacked, node.concat(joined({node.size_list(query, 1), batch}, rest))),
                          order);
  };
  const ValueId sums =
      by_item(results[1], {node.add("Mul", {value_width, node.list({std::max(heads, query_heads)})})});
  const ValueId scale = node.real("scale", 0) != 0
                            ? node.scalar(DType::kF32, node.real("scale"))
                            : node.add("Reciprocal", {node.add("Sqrt", {node.cast(key_width, DType::kF32)})});
  node.result(node.cast(node.add("Mul", {sums, scale}), node.dtype(query)));
  const DType kept = node.dtype(node.has(3) ? node.input(3) : query);
  node.set_output(1, node.cast(node.reshape(results[0], node.concat(state_sizes)), kept));
  if (node.wants(2))
    node.set_output(2, node.cast(by_item(results[2], {state_sizes.begin() + 1, state_sizes.end()}), kept));
}

void lower_onnx_linear_attention(Lowering& node) {
  lower_linear_attention(node, node.integer("kv_num_heads"), node.integer("v_num_heads", 0));
}

void refuse_state_window(const Lowering& node) {
  if (node.flag("state_window")) node.refuse("state_window is not supported; export the model without it");
}

// Where it has more value heads than query heads, the keys have the queries' heads.
void lower_microsoft_linear_attention(Lowering& node) {
  refuse_state_window(node);
  const int64_t heads = node.integer("kv_num_heads");
  const int64_t query_heads = node.integer("q_num_heads");
  lower_linear_attention(node, std::min(heads, query_heads), heads > query_heads ? heads : 0);
}

void lower_microsoft_causal_conv(Lowering& node) {
  refuse_state_window(node);
  if (node.integer("ndim", 1) != 1 || node.flag("channels_last"))
    node.refuse("only sequences [batch, channels, length] are supported");
  lower_causal_conv(node);
}

// LinearAttention's decay and beta.
void lower_linear_attention_gate(Lowering& node) {
  const ValueId a = node.input(0);
  const auto for_each_head = [&](int input, std::string_view role) {
    return node.widen(shaped_input(node, input, role, {node.size_list(a, -1)}));
  };
  const ValueId step = compose::softplus(node, node.add("Add", {node.widen(a), for_each_head(1, "dt_bias")}));
  node.result(node.cast(node.add("Mul", {step, for_each_head(2, "decay_scale")}), node.dtype(a)));
  if (node.wants(1)) node.set_output(1, node.add("Sigmoid", {shaped_input(node, 3, "b", {node.shape(a)})}));
}

// Each run of as many elements as the scale has is normalised.
void lower_gated_rms_norm(Lowering& node) {
  const std::string activation = node.text("activation", "silu");
  node.require(activation == "silu" || activation == "swish" || activation == "sigmoid",
               "there is no activation '{}'", activation);
  const ValueId x = node.input(0);
  const ValueId scale = expect_rank(node, node.input(1), "the scale", 1);
  const ValueId heads = node.add("Div", {node.size_list(x, -1), node.shape(scale)});
  const ValueId runs = node.reshape(x, node.concat({node.shape(x, 0, -1), heads, node.shape(scale)}));
  const ValueId units =
      node.add("RmsNorm", {runs}, {{"axis", int64_t{-1}}, {"epsilon", node.real("epsilon", 1e-5F)}});
  const ValueId gate = shaped_input(node, 2, "the gate", {node.shape(x)});
  node.result(node.add("Mul", {node.reshape(node.add("Mul", {units, scale}), node.shape(x)),
                               node.add(activation == "sigmoid" ? "Sigmoid" : "Silu", {gate})}));
}

// Two equal terms may be infinite, and then have no difference.
void lower_log_cum_sum_exp(Lowering& node) {
  const int rank = node.rank(node.input(0));
  const int64_t stated = node.integer("axis", 0);
  node.require(stated >= -rank && stated < rank, "axis {} is out of range for rank {}", stated, rank);
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[stated < 0 ? stated + rank : stated]);
  const ValueId x = node.transpose(node.cast(node.input(0), DType::kF64), order);
  const ValueId nothing =
      node.add("Expand", {node.scalar_like(x, -std::numeric_limits<double>::infinity()), node.shape(x, 1)});
  const Values results =
      scan_along(node, 0, {x}, nothing, [](Composer& graph, ValueId sum, const Values& next) {
        const ValueId gap = graph.add("Where", {graph.add("Equal", {sum, next[0]}), graph.scalar_like(sum, 0),
                                                graph.add("Abs", {graph.add("Sub", {sum, next[0]})})});
        const ValueId total =
            graph.add("Add", {graph.add("Max", {sum, next[0]}),
                              graph.add("Log1p", {graph.add("Exp", {graph.add("Neg", {gap})})})});
        return Values{total, total};
      });
  node.result(
      node.cast(node.transpose(node.reshape(results[1], node.shape(x)), order), node.dtype(node.input(0))));
}

}  // namespace

std::vector<LoweringDef> token_recurrence_lowerings() {
  return {
      {"CausalConvWithState", "activation dilation", lower_causal_conv},
      {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
       lower_onnx_linear_attention},
      {"LogCumSumExp", "axis", lower_log_cum_sum_exp},
      {"CausalConvWithState", "activation channels_last dilation ndim state_window",
       lower_microsoft_causal_conv, "One axis, with the channels first. No state_window.", kMicrosoftDomain},
      {"GatedRMSNorm", "activation epsilon", lower_gated_rms_norm, "", kMicrosoftDomain},
      {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale state_window update_rule",
       lower_microsoft_linear_attention, "No state_window.", kMicrosoftDomain},
      {"LinearAttentionGate", "", lower_linear_attention_gate, "", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
