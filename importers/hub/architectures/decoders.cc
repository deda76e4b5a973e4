// The language models, each as its differences from Llama. The fallbacks are transformers' defaults, which
// configs leave out.
#include <algorithm>
#include <cmath>

#include "importers/hub/architectures.h"
#include "importers/hub/architectures/decoder.h"

namespace npurt::hub {
namespace {

constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeadSize = 4096;

struct DecoderDefaults {
  int64_t vocabulary = 32000;
  int64_t width = 4096;
  int64_t mlp_width = 11008;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t key_heads = 0;  // 0 for as many as there are heads.
  int64_t head_size = 0;  // 0 for a head's share of the width.
  int64_t context = 2048;
  double epsilon = 1e-6;
  bool ties_embeddings = false;
};

// With no window, and no more of the rotary embedding than its context.
Decoder read_sizes(const Import& import, const Config& config, const DecoderDefaults& defaults) {
  for (const std::string& name : import.config.texts("architectures")) {
    if (name.find("ForSequence") != name.npos || name.find("ForToken") != name.npos ||
        name.find("ForQuestion") != name.npos)
      import.config.refuse("architectures", "npurt builds this model only to generate text");
  }
  if (!config.flag("is_causal", true)) config.refuse("is_causal");
  Decoder decoder{.config = config};
  // A base model is saved without the prefix.
  if (import.checkpoint.has("norm.weight")) decoder.prefix.clear();
  decoder.ties_embeddings = config.flag("tie_word_embeddings", defaults.ties_embeddings);
  decoder.vocabulary = config.size("vocab_size", defaults.vocabulary);
  decoder.width = config.size("hidden_size", defaults.width);
  decoder.mlp_width = config.size("intermediate_size", defaults.mlp_width);
  decoder.heads = config.size("num_attention_heads", defaults.heads);
  const bool has_all_heads = defaults.key_heads == 0 || config.is_null("num_key_value_heads");
  decoder.key_heads = config.size("num_key_value_heads", has_all_heads ? decoder.heads : defaults.key_heads);
  if (decoder.heads % decoder.key_heads != 0)
    config.reject("num_key_value_heads", fmt::format("a divisor of the {} attention heads", decoder.heads));
  decoder.head_size =
      config.size("head_dim", defaults.head_size != 0 ? defaults.head_size : decoder.width / decoder.heads);
  if (decoder.head_size % 2 != 0 || decoder.head_size > kMaxHeadSize)
    config.reject("head_dim", fmt::format("even and at most {}, not {}", kMaxHeadSize, decoder.head_size));
  const int64_t layers = config.size("num_hidden_layers", defaults.layers);
  if (layers > kMaxLayers) config.refuse("num_hidden_layers", fmt::format("the limit is {}", kMaxLayers));
  decoder.windows.resize(layers);
  decoder.epsilon = config.positive("rms_norm_eps", defaults.epsilon);
  decoder.attention_scale = 1 / std::sqrt(static_cast<double>(decoder.head_size));
  decoder.rotary.context = config.size("max_position_embeddings", defaults.context);
  return decoder;
}

// The share of each head that is turned. It may stand among the rotary parameters, or beside them.
double rotary_share(const Config& config, const Config& parameters) {
  return parameters.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1));
}

RotaryFrequencies whole_rotary(const Decoder& decoder, const Config& parameters, double theta) {
  const Config& config = decoder.config;
  if (rotary_share(config, parameters) != 1)
    (parameters.has("partial_rotary_factor") ? parameters : config).refuse("partial_rotary_factor");
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  return read_rotary(parameters, {.theta = theta,
                                  .turned = decoder.head_size,
                                  .context = decoder.rotary.context,
                                  .original_context = config.has(kOriginal) ? config.size(kOriginal) : 0});
}

Decoder read_like_llama(const Import& import, const DecoderDefaults& defaults) {
  const Config& config = import.config;
  Decoder decoder = read_sizes(import, config, defaults);
  decoder.rotary = whole_rotary(decoder, rotary_parameters(config), config.positive("rope_theta", 10000));
  return decoder;
}

// 0 for none.
int64_t read_window(const Config& config, int64_t fallback) {
  if (config.has("sliding_window")) return config.size("sliding_window");
  return config.is_null("sliding_window") ? 0 : fallback;
}

// Where the config lists its layers' types, those replace the architecture's pattern.
void apply_layer_types(Decoder& decoder, int64_t window) {
  const Config& config = decoder.config;
  if (!config.has("layer_types")) return;
  const std::vector<std::string> types = config.texts("layer_types");
  if (types.size() != decoder.windows.size()) config.reject("layer_types", "as long as there are layers");
  for (size_t layer = 0; layer < types.size(); ++layer) {
    const bool slides = types[layer] == "sliding_attention";
    if (!slides && types[layer] != "full_attention")
      config.refuse("layer_types", fmt::format("npurt has no {}", json_string(types[layer])));
    if (slides && window == 0) config.reject("layer_types", "all full_attention without a sliding_window");
    decoder.windows[layer] = slides ? window : 0;
  }
}

Decoder read_like_qwen(const Import& import, int64_t head_size) {
  const Config& config = import.config;
  Decoder decoder = read_like_llama(
      import,
      {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32, .head_size = head_size, .context = 32768});
  config.ignore("sliding_window");
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0;
  const int64_t first = config.integer("max_window_layers", 28);
  for (int64_t layer = 0; int64_t & own : decoder.windows) own = layer++ >= first ? window : 0;
  apply_layer_types(decoder, window);
  return decoder;
}

Decoder read_gemma3(const Import& import, const Config& config) {
  Decoder decoder = read_sizes(import, config,
                               {.vocabulary = 262208,
                                .width = 2304,
                                .mlp_width = 9216,
                                .layers = 26,
                                .heads = 8,
                                .key_heads = 4,
                                .head_size = 256,
                                .context = 131072,
                                .ties_embeddings = true});
  const int64_t window = read_window(config, 4096);
  const int64_t period = config.size("sliding_window_pattern", 6);
  for (int64_t layer = 0; int64_t & own : decoder.windows) own = ++layer % period != 0 ? window : 0;
  if (window == 0 && period != 1 && !config.has("layer_types")) config.reject("sliding_window", "a number");
  apply_layer_types(decoder, window);

  const Config by_type = config.section("rope_parameters");
  const Config global =
      config.has("rope_scaling") ? config.section("rope_scaling") : by_type.section("full_attention");
  decoder.window_rotary = whole_rotary(decoder, by_type.section("sliding_attention"),
                                       config.positive("rope_local_base_freq", 10000));
  decoder.rotary = whole_rotary(decoder, global, config.positive("rope_theta", 1e6));
  if (decoder.window_rotary->switch_length != 0) by_type.refuse("sliding_attention");

  decoder.attention_scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  decoder.activation_key = "hidden_activation";
  decoder.default_activation = "gelu_pytorch_tanh";
  decoder.has_qkv_bias = decoder.has_output_bias = config.flag("attention_bias", false);
  decoder.normalizes_heads = decoder.normalizes_results = true;
  decoder.norm_offset = import.checkpoint.is_gguf ? 0 : 1;  // llama.cpp's converter adds it.
  decoder.embedding_scale = std::sqrt(static_cast<double>(decoder.width));
  if (config.has("final_logit_softcapping")) decoder.logit_cap = config.positive("final_logit_softcapping");
  config.ignore("hidden_act");  // Left over from the first Gemma.
  return decoder;
}

}  // namespace

void build_llama(Import& import) {
  Decoder decoder = read_like_llama(import, {});
  decoder.has_qkv_bias = decoder.has_output_bias = import.config.flag("attention_bias", false);
  decoder.has_mlp_bias = import.config.flag("mlp_bias", false);
  // llama.cpp's converter reorders the rows of Q and K so. The scores are the same in either order.
  decoder.interleaves_pairs = import.checkpoint.is_gguf;
  build_decoder(import, decoder);
}

void build_mistral(Import& import) {
  Decoder decoder = read_like_llama(import, {.mlp_width = 14336, .key_heads = 8, .context = 131072});
  std::ranges::fill(decoder.windows, read_window(import.config, 4096));
  build_decoder(import, decoder);
}

void build_qwen2(Import& import) {
  Decoder decoder = read_like_qwen(import, 0);
  decoder.has_qkv_bias = import.config.flag("attention_bias", true);
  build_decoder(import, decoder);
}

void build_qwen3(Import& import) {
  Decoder decoder = read_like_qwen(import, 128);
  decoder.has_qkv_bias = decoder.has_output_bias = import.config.flag("attention_bias", false);
  decoder.normalizes_heads = true;
  build_decoder(import, decoder);
}

void build_gemma3_text(Import& import) { build_decoder(import, read_gemma3(import, import.config)); }

// The text part of a model that also sees.
void build_gemma3(Import& import) {
  Decoder decoder = read_gemma3(import, import.config.section("text_config"));
  import.config.ignore("vision_config mm_tokens_per_image");
  decoder.ties_embeddings = import.config.flag("tie_word_embeddings", true);
  for (const char* prefix : {"language_model.model.", "model.language_model.", "language_model."}) {
    if (import.checkpoint.has(prefix + std::string("norm.weight"))) decoder.prefix = prefix;
  }
  if (import.checkpoint.has("language_model.lm_head.weight")) decoder.head = "language_model.lm_head";
  build_decoder(import, decoder);
}

void build_phi3(Import& import) {
  const Config& config = import.config;
  Decoder decoder =
      read_sizes(import, config,
                 {.vocabulary = 32064, .width = 3072, .mlp_width = 8192, .context = 4096, .epsilon = 1e-5});
  const Config parameters = rotary_parameters(config);
  const double share = rotary_share(config, parameters);
  const auto turned = static_cast<int64_t>(static_cast<double>(decoder.head_size) * std::min(share, 1.0));
  if (share > 1 || turned == 0 || turned % 2 != 0)
    config.reject("partial_rotary_factor", "a share of each head that is a whole number of pairs");
  decoder.rotary =
      read_rotary(parameters, {.theta = config.positive("rope_theta", 10000),
                               .turned = turned,
                               .context = decoder.rotary.context,
                               .original_context = config.size("original_max_position_embeddings", 4096),
                               .yarn_is_longrope = true});
  std::ranges::fill(decoder.windows, read_window(config, 0));
  decoder.has_joined_weights = true;
  // Phi-4-mini lists these with the values that change nothing.
  for (const char* key : {"full_attn_mod", "interpolate_factor"}) {
    if (config.number(key, 1) != 1) config.refuse(key);
  }
  build_decoder(import, decoder);
}

}  // namespace npurt::hub
