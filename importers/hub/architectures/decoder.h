// The decoder that Llama and its relatives share: RMS norms, rotary attention over a cache, and a gated MLP.
// docs/hub_models.md describes its ports.
#pragma once

#include <string>
#include <vector>

#include "importers/hub/architectures/rotary_scaling.h"
#include "importers/hub/network.h"

namespace npurt::hub {

struct Decoder {
  Config config;  // The part that describes the text model.
  std::string prefix = "model.";
  std::string head = "lm_head";
  bool ties_embeddings = false;

  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  // For each layer, how many keys a query sees, its own included; 0 for all.
  std::vector<int64_t> windows;

  double epsilon = 0;
  double attention_scale = 0;
  std::string_view activation_key = "hidden_act";
  std::string_view default_activation = "silu";
  RotaryFrequencies rotary;
  std::optional<RotaryFrequencies> window_rotary;  // Where the layers with a window have their own.
  bool interleaves_pairs = false;

  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  bool has_joined_weights = false;  // qkv_proj and gate_up_proj
  bool normalizes_heads = false;    // Those of queries and keys.
  bool normalizes_results = false;  // Those of attention and the MLP, before the residual.
  float norm_offset = 0;
  double embedding_scale = 1;
  double logit_cap = 0;
};

void build_decoder(Import& import, const Decoder& decoder);

}  // namespace npurt::hub
