// The list of rewrites. Each is described in its own file.
#pragma once

#include "fusion/rewrites/rewriter.h"

namespace npurt::rewrites {

// Simplifications. They look at no value's other readers, so they may apply to a node as it is being added.
bool remove_no_op(Rewriter& r, const Node& node);
bool fold_known_contents(Rewriter& r, const Node& node);
bool relabel_transposed_matrix(Rewriter& r, const Node& node);
bool fold_constants(Rewriter& r, const Node& node);
bool fold_without_rounding(Rewriter& r, const Node& node);  // fold_constants, where half types may occur.
bool merge_transposes(Rewriter& r, const Node& node);
bool unflatten_batched_transpose(Rewriter& r, const Node& node);
bool read_scaled_weights(Rewriter& r, const Node& node);
bool inline_if(Rewriter& r, const Node& node);

// Patterns, each matched from its last node.
bool fold_batch_norm(Rewriter& r, const Node& node);
bool fold_quantization_scale(Rewriter& r, const Node& node);
bool fold_pad(Rewriter& r, const Node& node);
bool recognise_norm(Rewriter& r, const Node& node);
bool recognise_softmax(Rewriter& r, const Node& node);
bool narrow_softmax(Rewriter& r, const Node& node);
bool recognise_gelu(Rewriter& r, const Node& node);
bool recognise_silu(Rewriter& r, const Node& node);
bool recognise_hard_swish(Rewriter& r, const Node& node);
bool recognise_integer_sign(Rewriter& r, const Node& node);
bool recognise_attention(Rewriter& r, const Node& node);
bool recognise_rotary(Rewriter& r, const Node& node);

// After the patterns, so that a batch norm has folded into the whole.
bool hoist_slice(Rewriter& r, const Node& node);
bool drop_idle_taps(Rewriter& r, const Node& node);
bool split_transposed_groups(Rewriter& r, const Node& node);

// Sweeps of their own, as they look ahead.
bool put_channels_first(Rewriter& r);  // Returns whether it changed the graph.
void merge_products(Rewriter& r);

}  // namespace npurt::rewrites
