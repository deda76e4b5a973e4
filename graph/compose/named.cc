#include "graph/compose/named.h"

#include <algorithm>

#include "graph/compose/activations.h"
#include "graph/compose/attention.h"
#include "graph/compose/norms.h"
#include "graph/compose/recurrence.h"
#include "graph/compose/softmax.h"
#include "graph/op_def.h"

namespace npurt::compose {
namespace {

using Args = CompositionArgs;
using Results = std::vector<ValueId>;

Norm norm_of(const Args& args) {
  return {.centred = args.attributes.integer("centred") != 0,
          .axis = args.attributes.integer("axis"),
          .epsilon = args.attributes.real("epsilon")};
}

// (x, mean, variance, scale?, bias?)
Results named_batch_norm(const Args& args) {
  const auto& [graph, in, attributes] = args;
  return {batch_norm(graph, in[0], {in[1], in[2]}, attributes.real("epsilon"), in[3], in[4])};
}

// (x, scale?, bias?)
Results named_group_norm(const Args& args) {
  const auto& [graph, in, attributes] = args;
  return {group_norm(graph, in[0], attributes.integer("groups"), attributes.real("epsilon"), in[1], in[2])};
}

Results named_norm_statistics(const Args& args) {
  const auto [mean, inverse_deviation] = norm_statistics(args.graph, norm_of(args), args.inputs[0]);
  return {mean, inverse_deviation};
}

// (q, k, v, mask?, scale?). A causal query sees the keys up to its own index.
Results named_attention(const Args& args) {
  const auto& [graph, in, attributes] = args;
  AttentionParts parts{.graph = graph, .q = in[0], .k = in[1], .v = in[2], .mask = in[3]};
  std::optional<double> scale = in[4] == kNoValue ? std::nullopt : graph.known_real(in[4]);
  if (in[4] != kNoValue && !scale) {
    parts.q = graph.scaled(parts.q, graph.cast(in[4], graph.dtype(parts.q)));
    scale = 1;
  }
  return {
      parts.attend(scale, attributes.integer("causal") != 0, attributes.integer("zero_masked_rows") != 0)};
}

template <const Cell& kCell>
Results named_recurrence(const Args& args) {
  const auto& [graph, in, attributes] = args;
  return recurrence(graph, kCell, {in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8]},
                    attributes);
}

// Its inputs are the RecurrenceOperands, and its attributes the core op's.
template <const Cell& kCell>
Composition recurrence_row(std::string_view name) {
  return {name, 3, 9, find_op(kCell.op)->defaults, named_recurrence<kCell>};
}

// Makes a row's function from an expression in `graph`, the inputs `in` and the `attributes`.
#define GIVES(...)                              \
  [](const Args& args) -> Results {             \
    const auto& [graph, in, attributes] = args; \
    return {__VA_ARGS__};                       \
  }

std::vector<Composition> list_compositions() {
  const Attributes axis{{"axis", int64_t{-1}}};
  const Attributes::Entry epsilon{"epsilon", 1e-5};
  const Attributes::Entry groups{"groups", int64_t{1}};
  const Attributes norm{{"axis", int64_t{-1}}, {"centred", int64_t{1}}, epsilon};
  return {
      {"elu", 1, 4, {}, GIVES(elu(graph, in[0], in[1], in[2], in[3]))},
      {"hard_sigmoid",
       1,
       1,
       {{"offset", 0.5}, {"slope", 1.0 / 6}},
       GIVES(hard_sigmoid(graph, in[0], attributes.real("slope"), attributes.real("offset")))},
      {"hard_swish", 1, 1, {}, GIVES(hard_swish(graph, in[0]))},
      {"leaky_relu", 2, 2, {}, GIVES(leaky_relu(graph, in[0], in[1]))},

      {"log_softmax", 1, 1, axis, GIVES(log_softmax(graph, in[0], attributes.integer("axis")))},
      {"softmax_or_zeros", 1, 1, axis, GIVES(softmax_or_zeros(graph, in[0], attributes.integer("axis")))},

      {"batch_norm", 3, 5, {epsilon}, named_batch_norm},
      {"group_norm", 1, 3, {epsilon, groups}, named_group_norm},
      {"norm_statistics", 1, 1, norm, named_norm_statistics},
      {"normalize", 1, 3, norm, GIVES(normalize(graph, norm_of(args), in[0], in[1], in[2]))},
      {"split_groups", 1, 1, {groups}, GIVES(split_groups(graph, in[0], attributes.integer("groups")))},

      // The second input gives the dtype.
      {"additive_mask", 2, 2, {}, GIVES(additive_mask(graph, in[0], graph.dtype(in[1])))},
      {"attention", 3, 5, {{"causal", int64_t{0}}, {"zero_masked_rows", int64_t{0}}}, named_attention},

      recurrence_row<kGru>("gru"),
      recurrence_row<kLstm>("lstm"),
      recurrence_row<kRnn>("rnn"),
      {"reorder_gates",
       1,
       1,
       {{"order", Shape()}},
       GIVES(reorder_gates(graph, in[0], attributes.integers("order")))},
  };
}

#undef GIVES

}  // namespace

const Composition& composition_named(std::string_view name) {
  static const std::vector<Composition> kAll = list_compositions();
  const auto found = std::ranges::find(kAll, name, &Composition::name);
  if (found == kAll.end()) fail(ErrorCode::kUnsupported, "there is no composition '{}'", name);
  return *found;
}

std::vector<ValueId> add_composition(Composer& graph, const Composition& composition,
                                     std::vector<ValueId> inputs, const Attributes& attributes) {
  const size_t given = std::ranges::find(inputs, kNoValue) - inputs.begin();
  if (given < composition.min_inputs || inputs.size() > composition.max_inputs) {
    fail(ErrorCode::kInvalidArgument, "{} takes {} to {} inputs", composition.name, composition.min_inputs,
         composition.max_inputs);
  }
  inputs.resize(composition.max_inputs, kNoValue);
  Attributes complete = composition.defaults;
  for (const auto& [name, value] : attributes.entries()) {
    if (complete.find(name) == nullptr)
      fail(ErrorCode::kInvalidArgument, "{} has no attribute '{}'", composition.name, name);
    complete.set(name, value);
  }
  return composition.compose({graph, inputs, complete});
}

}  // namespace npurt::compose
