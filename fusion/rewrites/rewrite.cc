#include "fusion/rewrites/rewrite.h"

#include "fusion/rewrites/quantized_forms.h"
#include "fusion/rewrites/rules.h"

namespace npurt {
namespace {

using namespace rewrites;

constexpr Rule kSimplifications[] = {remove_no_op,
                                     fold_known_contents,
                                     relabel_transposed_matrix,
                                     fold_without_rounding,
                                     merge_transposes,
                                     unflatten_batched_transpose,
                                     inline_if,
                                     read_scaled_weights};

constexpr Rule kPatterns[] = {fold_batch_norm,        fold_quantization_scale, fold_pad,
                              recognise_norm,         recognise_softmax,       narrow_softmax,
                              recognise_gelu,         recognise_silu,          recognise_hard_swish,
                              recognise_integer_sign, recognise_attention,     recognise_rotary};

constexpr Rule kLastRules[] = {hoist_slice, drop_idle_taps, split_transposed_groups};

Graph rewrite_within(Graph graph, const FoldingBudget& budget);

void rewrite_subgraphs(Node& node, const FoldingBudget& budget) {
  for (const auto& [name, attribute] : std::vector(node.attributes.entries())) {
    if (!std::holds_alternative<std::shared_ptr<const Graph>>(attribute)) continue;
    try {
      node.attributes.set(name,
                          std::make_shared<const Graph>(rewrite_within(node.attributes.graph(name), budget)));
    } catch (const Error& error) {
      // A branch that cannot run is an error only in a run that takes it.
      if (error.code() != ErrorCode::kInvalidArgument) throw;
    }
  }
}

Graph rewrite_within(Graph graph, const FoldingBudget& budget) {
  remove_dead_code(graph);
  for (Node& node : graph.nodes) rewrite_subgraphs(node, budget);
  if (has_bytes(graph)) keep_quantized(graph, budget);

  Rewriter rewriter(graph, kSimplifications, budget);
  const auto match_patterns = [&] {
    // Patterns count the readers of a value, so they wait until duplicates and no-ops are gone.
    rewriter.sweep([](Rewriter&, const Node&) { return false; });
    rewriter.sweep([](Rewriter& r, const Node& node) { return apply_first(kPatterns, r, node); });
  };
  match_patterns();
  if (put_channels_first(rewriter)) match_patterns();
  merge_products(rewriter);
  rewriter.sweep([](Rewriter& r, const Node& node) { return apply_first(kLastRules, r, node); });
  return graph;
}

}  // namespace

Graph rewrite(Graph graph) {
  const FoldingBudget budget(graph);
  return rewrite_within(std::move(graph), budget);
}

}  // namespace npurt
