#include "importers/hub/gguf/translation.h"

#include <algorithm>
#include <filesystem>

#include "importers/hub/config.h"
#include "importers/hub/gguf/file.h"
#include "importers/hub/gguf/vocabulary.h"

namespace npurt::hub {
namespace {

constexpr std::pair<std::string_view, std::string_view> kTensorNames[] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
};

// "model.layers.3.mlp.up_proj.weight" is "blk.3.ffn_up.weight". A name that has no row stays.
std::string gguf_tensor_name(const std::string& name, bool is_gemma) {
  constexpr std::string_view kLayers = "model.layers.";
  const bool is_in_layer = name.starts_with(kLayers);
  const size_t start = is_in_layer ? name.find('.', kLayers.size()) + 1 : 0;
  const size_t end = name.rfind('.');
  std::string part = name.substr(start, end - start);
  if (is_gemma && part == "post_attention_layernorm") part = "post_attention_norm";
  for (const auto& [theirs, own] : kTensorNames) {
    if (part == theirs) part = own;
  }
  return (is_in_layer ? "blk." + name.substr(kLayers.size(), start - kLayers.size()) : "") + part +
         name.substr(end);
}

// NAME-00001-of-00003.gguf has the key-values, and each file has some of the tensors.
void add_further_parts(const ModelSource& source, const ImportOptions& options, const Config& settings,
                       Checkpoint& checkpoint) {
  constexpr int64_t kMaxParts = 4096;
  const int64_t count = settings.integer("split.count", 1);
  if (count <= 1) return;
  if (count > kMaxParts) settings.refuse("split.count", fmt::format("the limit is {}", kMaxParts));
  const auto ending = [&](int64_t part) { return fmt::format("-{:05}-of-{:05}.gguf", part, count); };
  if (!source.is_file || !source.name.ends_with(ending(1)))
    fail(kInvalid, "it is one of {} files; give the path of the one whose name ends in {}", count, ending(1));
  for (int64_t part = 2; part <= count; ++part) {
    const std::string path = source.name.substr(0, source.name.size() - ending(1).size()) + ending(part);
    if (options.on_data_file) options.on_data_file(path);
    GgufFile(SharedBytes::of_file(path), std::filesystem::path(path).filename()).add_tensors(checkpoint);
  }
}

class SettingsTranslator {
 public:
  SettingsTranslator(const GgufFile& file, const std::string& architecture, Checkpoint& checkpoint)
      : architecture_(architecture), own_(own_settings(file), "its key-values"), checkpoint_(checkpoint) {}

  Json translate() {
    const bool is_gemma = architecture_ == "gemma3";
    config_.set("model_type", Json::of_text(is_gemma ? "gemma3_text" : architecture_));
    const int64_t width = put_size("hidden_size", "embedding_length");
    const int64_t heads = put_size("num_attention_heads", "attention.head_count");
    const int64_t head_size = put_size("head_dim", "attention.key_length", width / heads);
    const int64_t layers = put_size("num_hidden_layers", "block_count");
    put_size("num_key_value_heads", "attention.head_count_kv", heads);
    put_size("intermediate_size", "feed_forward_length");
    put_size("max_position_embeddings", "context_length");
    put_size("vocab_size", "vocab_size", checkpoint_.get("model.embed_tokens.weight", {-1, width}).shape[0]);
    put_real(config_, "rms_norm_eps", "attention.layer_norm_rms_epsilon");
    config_.set("tie_word_embeddings", Json::of_bool(!checkpoint_.has("lm_head.weight")));
    require("attention.value_length", head_size);
    require("expert_count", 0);
    require("expert_used_count", 0);
    if (!own_.flag(key("attention.causal"), true)) own_.refuse(key("attention.causal"));

    const int64_t turned = own_.size(key("rope.dimension_count"), head_size);
    if (architecture_ != "phi3") require("rope.dimension_count", head_size);
    // Half an element more keeps the product from rounding down.
    if (turned != head_size)
      config_.set("partial_rotary_factor",
                  Json::of_real((static_cast<double>(turned) + 0.5) / static_cast<double>(head_size)));
    put_real(config_, "rope_theta", "rope.freq_base", 10000);
    put_rotary_scaling(turned / 2);

    if (is_gemma || architecture_ == "phi3") {
      const bool has_window = own_.integer(key("attention.sliding_window"), 0) != 0;
      if (has_window) put_size("sliding_window", "attention.sliding_window");
      if (is_gemma)
        put_size("sliding_window_pattern", "attention.sliding_window_pattern", has_window ? 6 : 1);
    }
    if (is_gemma) {
      put_real(config_, "rope_local_base_freq", "rope.freq_base_swa", 10000);
      if (own_.number(key("final_logit_softcapping"), 0) != 0)
        put_real(config_, "final_logit_softcapping", "final_logit_softcapping");
      // The file does not hold it. Gemma 3 27B, which has 62 layers, is the one exception.
      config_.set("query_pre_attn_scalar", Json::of_integer(layers == 62 ? width / heads : head_size));
    }
    own_.ignore("*.rope.scaling.finetuned");
    own_.refuse_unread();
    return std::move(config_);
  }

 private:
  // Those of other prefixes describe the file, or its tokenizer.
  Json own_settings(const GgufFile& file) const {
    Json own{.kind = Json::Kind::kObject};
    const Json& all = file.settings();
    for (size_t index = 0; index < all.keys.size(); ++index) {
      if (all.keys[index].starts_with(key(""))) own.set(all.keys[index], all.items[index]);
    }
    return own;
  }

  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }

  int64_t put_size(std::string_view theirs, std::string_view name, std::optional<int64_t> fallback = {}) {
    const int64_t size = own_.size(key(name), fallback);
    config_.set(theirs, Json::of_integer(size));
    return size;
  }

  void put_real(Json& object, std::string_view theirs, std::string_view name,
                std::optional<double> fallback = {}) {
    object.set(theirs, Json::of_real(own_.positive(key(name), fallback)));
  }

  void require(std::string_view name, int64_t wanted) const {
    if (own_.integer(key(name), wanted) != wanted) own_.refuse(key(name));
  }

  Json factors_in(const std::string& tensor, int64_t pairs) {
    const Tensor factors = compose::to_floats(checkpoint_.get(tensor, {pairs}).rows());
    Json list;
    for (const float factor : std::span(factors.as<float>(), pairs)) list.append(Json::of_real(factor));
    return list;
  }

  // Llama 3's scaling comes as a divisor for each pair, which is LongRoPE with one list.
  void put_rotary_scaling(int64_t pairs) {
    const std::string type_key = key("rope.scaling.type");
    const std::string type = own_.text(type_key, "linear");
    const double factor = own_.number(key("rope.scaling.factor"), own_.number(key("rope.scale_linear"), 0));
    const bool scales = type != "none" && factor != 0 && factor != 1;
    const bool has_two_lists = checkpoint_.has("rope_factors_long.weight");
    const bool has_lists = has_two_lists || checkpoint_.has("rope_freqs.weight");
    if (type != "none" && type != "linear" && type != "yarn" && !(type == "longrope" && has_two_lists))
      own_.refuse(type_key);
    if (architecture_ == "phi3" && type == "yarn") own_.refuse(type_key);
    if (has_lists && scales && type != "longrope")
      own_.refuse(key("rope.scaling.factor"), "the file also has a factor for each frequency");
    const int64_t original =
        own_.size(key("rope.scaling.original_context_length"), own_.size(key("context_length")));
    config_.set("original_max_position_embeddings", Json::of_integer(original));

    Json scaling;
    if (has_lists) {
      scaling.set("rope_type", Json::of_text("longrope"));
      scaling.set("short_factor",
                  factors_in(has_two_lists ? "rope_factors_short.weight" : "rope_freqs.weight", pairs));
      scaling.set("long_factor",
                  factors_in(has_two_lists ? "rope_factors_long.weight" : "rope_freqs.weight", pairs));
      put_real(scaling, "attention_factor", "rope.scaling.attn_factor", 1);
    } else {
      if (own_.number(key("rope.scaling.attn_factor"), 1) != 1) own_.refuse(key("rope.scaling.attn_factor"));
      if (!scales) return;
      scaling.set("rope_type", Json::of_text(type));
      scaling.set("factor", Json::of_real(factor));
      if (type == "yarn") {
        put_real(scaling, "beta_fast", "rope.scaling.yarn_beta_fast", 32);
        put_real(scaling, "beta_slow", "rope.scaling.yarn_beta_slow", 1);
      }
    }
    config_.set("rope_scaling", std::move(scaling));
  }

  std::string architecture_;
  Config own_;
  Checkpoint& checkpoint_;
  Json config_;
};

}  // namespace

Checkpoint gguf_checkpoint(const ModelSource& source, const ImportOptions& options) {
  const GgufFile file(source.contents, "the file");
  const Config settings(file.settings(), "its key-values");
  if (settings.integer("split.no", 0) != 0)
    fail(kInvalid, "it is a later part of a split model; give the first, whose name has -00001-of- in it");
  if (const std::string type = settings.text("general.type", "model"); type != "model")
    settings.refuse("general.type", "give the file of a language model");
  const std::string architecture = settings.text("general.architecture");
  constexpr std::string_view kKnown[] = {"gemma3", "llama", "phi3", "qwen2", "qwen3"};
  if (std::ranges::count(kKnown, architecture) == 0)
    settings.refuse("general.architecture",
                    "in GGUF npurt knows the architectures gemma3, llama, phi3, qwen2 and qwen3");

  Checkpoint checkpoint;
  checkpoint.is_gguf = true;
  checkpoint.name_in_file = [is_gemma = architecture == "gemma3"](const std::string& name) {
    return gguf_tensor_name(name, is_gemma);
  };
  file.add_tensors(checkpoint);
  add_further_parts(source, options, settings, checkpoint);

  const auto files = std::make_shared<std::map<std::string, std::string>>(tokenizer_files(file, settings));
  (*files)["config.json"] = json_text(SettingsTranslator(file, architecture, checkpoint).translate());
  checkpoint.read_file = [files](const std::string& name) {
    return files->contains(name) ? std::optional(files->at(name)) : std::nullopt;
  };
  return checkpoint;
}

}  // namespace npurt::hub
