#include "importers/hub/architectures/decoder.h"

#include <cstring>
#include <map>

#include "graph/compose/expectations.h"
#include "graph/compose/kv_cache.h"
#include "graph/compose/rotary.h"

namespace npurt::hub {
namespace {

constexpr const char* kBatchName = "batch_size";

compose::CacheType cache_type_of(const Import& import) {
  const ImportOptions& options = import.options;
  if (options.cache_type.empty()) {
    const bool is_quantized =
        options.will_be_quantized || (import.checkpoint.has_blocks() && !options.widens_weights);
    return is_quantized || options.stores_float16 ? compose::CacheType::kF16 : compose::CacheType::kF32;
  }
  const std::optional<compose::CacheType> type = compose::cache_type_named(options.cache_type);
  if (!type) fail(kInvalid, "the cache's type cannot be '{}'; it is f32, f16 or int8", options.cache_type);
  return *type;
}

class DecoderBuilder {
 public:
  DecoderBuilder(Import& import, const Decoder& decoder)
      : import_(import), model_(decoder), net_(import, import.draft) {}

  void build() {
    const std::vector<DeclaredDim> tokens{{-1, kBatchName}, {-1, "sequence_length"}};
    tokens_ = import_.input("input_ids", DType::kI64, tokens);
    positions_ = import_.input("position_ids", DType::kI64, tokens);
    const ValueId wanted = import_.input("logit_positions", DType::kI64, {{-1, "logit_count"}});
    if (model_.rotary.switch_length != 0) {
      lengths_ = import_.input("sequence_lengths", DType::kI64, {tokens[0]});
      import_.metadata["npurt.rotary_switch_length"] = std::to_string(model_.rotary.switch_length);
    }
    import_.metadata["npurt.context_length"] = std::to_string(model_.rotary.context);
    compose::KvCache cache(net_, cache_type_of(import_), kBatchName);

    const auto [table, head] = vocabulary_tensors();
    ValueId x = net_.embedding(tokens_, table, model_.vocabulary, model_.width, table == head);
    if (model_.embedding_scale != 1) x = net_.with_scalar("Mul", x, model_.embedding_scale);
    positions_ = compose::expect_shape(net_, positions_, "position_ids", positions_,
                                       {compose::any_size(net_), net_.size_list(tokens_, 1)});
    const compose::Angles angles = angles_of(model_.rotary);
    const compose::Angles window_angles = model_.window_rotary ? angles_of(*model_.window_rotary) : angles;

    for (size_t index = 0; index < model_.windows.size(); ++index) {
      const std::string layer = fmt::format("{}layers.{}.", model_.prefix, index);
      const int64_t window = model_.windows[index];
      ValueId attended = attention(norm(x, layer + "input_layernorm"), layer + "self_attn.",
                                   window != 0 ? window_angles : angles, window, cache);
      // No later token needs more of the last layer than its keys and values.
      if (index + 1 == model_.windows.size()) {
        for (ValueId* rows : {&x, &attended})
          *rows = net_.add("Gather", {*rows, wanted}, {{"axis", int64_t{1}}});
      }
      ValueId y =
          net_.linear(attended, linear(layer + "self_attn.o_proj", model_.width, model_.has_output_bias));
      const std::string after_attention = layer + "post_attention_layernorm";
      if (model_.normalizes_results) {
        x = net_.add("Add", {x, norm(y, after_attention)});
        y = mlp(norm(x, layer + "pre_feedforward_layernorm"), layer + "mlp.");
        y = norm(y, layer + "post_feedforward_layernorm");
      } else {
        x = net_.add("Add", {x, y});
        y = mlp(norm(x, after_attention), layer + "mlp.");
      }
      x = net_.add("Add", {x, y});
    }

    ValueId logits = net_.linear(norm(x, model_.prefix + "norm"), {head, model_.vocabulary});
    if (const double cap = model_.logit_cap; cap != 0)
      logits = net_.with_scalar("Mul", net_.add("Tanh", {net_.with_scalar("Div", logits, cap)}), cap);
    import_.output("logits", logits);
    import_.states = cache.finish();
    import_.checkpoint.refuse_unused(import_.checkpoint.is_gguf ? "" : model_.prefix + "layers.");
    import_.checkpoint.refuse_unused(model_.head + ".bias");
  }

 private:
  // The names of the embedding table and of the output projection. Where a config ties them, either may have
  // been left out; where both are there and differ, transformers keeps both.
  std::pair<std::string, std::string> vocabulary_tensors() {
    const std::string table = model_.prefix + "embed_tokens";
    const std::string& head = model_.head;
    Checkpoint& checkpoint = import_.checkpoint;
    if (model_.ties_embeddings && !checkpoint.has(head + ".weight")) return {table, table};
    if (model_.ties_embeddings && !checkpoint.has(table + ".weight")) return {head, head};
    const Weight& first = checkpoint.get(table + ".weight", {model_.vocabulary, model_.width});
    const Weight& second = checkpoint.get(head + ".weight", first.shape);
    const bool are_equal =
        first.gguf_type == second.gguf_type &&
        std::memcmp(first.data.bytes.data(), second.data.bytes.data(), first.data.bytes.size()) == 0;
    SharedBytes::release_pages(second.data.owner, second.data.bytes);
    return {table, are_equal ? table : head};
  }

  // A GGUF file has no setting for biases.
  Linear linear(std::string name, int64_t outputs, bool has_bias) const {
    if (import_.checkpoint.is_gguf) has_bias = import_.checkpoint.has(name + ".bias");
    return {std::move(name), outputs, has_bias};
  }

  // The parts of the product `joined` where the checkpoint has that, and else the products themselves.
  std::vector<ValueId> projections(ValueId x, const std::string& joined, const std::vector<Linear>& parts) {
    if (!model_.has_joined_weights) return net_.linears(x, parts);
    int64_t outputs = 0;
    for (const Linear& part : parts) outputs += part.outputs;
    const ValueId all = net_.linear(x, linear(joined, outputs, false));
    std::vector<ValueId> results;
    for (int64_t start = 0; const Linear& part : parts) {
      results.push_back(net_.slice(all, -1, start, start + part.outputs));
      start += part.outputs;
    }
    return results;
  }

  ValueId norm(ValueId x, const std::string& name) {
    return net_.rms_norm(x, name, model_.epsilon, model_.norm_offset);
  }

  // [batch, 1, tokens, pairs]
  compose::Angles angles_of(const RotaryFrequencies& rotary) {
    net_.builder().set_origin(model_.prefix + "rotary_emb");
    const auto list = [&](const std::vector<float>& numbers) {
      return net_.constant(Tensor::of(DType::kF32, {std::ssize(numbers)}, numbers));
    };
    ValueId frequencies = list(rotary.frequencies);
    if (rotary.switch_length != 0) {
      const ValueId is_long =
          net_.add("Greater", {net_.unsqueeze(lengths_, {1, 2, 3}), net_.index(rotary.switch_length)});
      frequencies = net_.add("Where", {is_long, list(rotary.long_frequencies), frequencies});
    }
    ValueId positions = positions_;
    if (rotary.ends_with_context) {
      const std::string message =
          fmt::format("dynamic rotary scaling is supported up to the model's {} positions", rotary.context);
      positions = net_.add("Expect", {positions, net_.add("Less", {positions, net_.index(rotary.context)})},
                           {{"message", message}});
    }
    const ValueId angles =
        net_.add("Mul", {net_.cast(net_.unsqueeze(positions, {1, 3}), DType::kF32), frequencies});
    const ValueId magnitude = net_.scalar(DType::kF32, rotary.magnitude);
    const ValueId cos = net_.scaled(net_.add("Cos", {angles}), magnitude);
    return {cos, net_.scaled(net_.add("Sin", {angles}), magnitude)};
  }

  // What hides the keys before each query's window. Layers share it.
  ValueId window_mask(ValueId keys, int64_t window) {
    const auto [place, is_new] = masks_.try_emplace(window);
    if (!is_new) return place->second;
    const ValueId count = net_.size(keys, 2);
    const ValueId queries = net_.size(tokens_, 1);
    const ValueId first_hidden = net_.add("Sub", {net_.add("Sub", {count, queries}), net_.index(window)});
    const ValueId last_hidden = net_.add("Add", {net_.unsqueeze(net_.iota(queries), {1}), first_hidden});
    return place->second = compose::additive_mask(net_, net_.add("Greater", {net_.iota(count), last_hidden}),
                                                  DType::kF32);
  }

  // [batch, tokens, heads size]
  ValueId attention(ValueId x, const std::string& name, const compose::Angles& angles, int64_t window,
                    compose::KvCache& cache) {
    const int64_t key_width = model_.key_heads * model_.head_size;
    const std::vector<ValueId> qkv =
        projections(x, name + "qkv_proj",
                    {linear(name + "q_proj", model_.heads * model_.head_size, model_.has_qkv_bias),
                     linear(name + "k_proj", key_width, model_.has_qkv_bias),
                     linear(name + "v_proj", key_width, model_.has_qkv_bias)});
    const auto turned = [&](ValueId rows, int64_t heads, const char* norm_name) {
      rows = compose::split_hidden(net_, rows, heads);
      if (model_.normalizes_heads) rows = norm(rows, name + norm_name);
      return compose::rotate(net_, net_.transpose(rows, {0, 2, 1, 3}), angles,
                             2 * std::ssize(model_.rotary.frequencies), model_.interleaves_pairs);
    };
    compose::AttentionParts parts{net_, turned(qkv[0], model_.heads, "q_norm"),
                                  turned(qkv[1], model_.key_heads, "k_norm"),
                                  compose::split_heads(net_, qkv[2], model_.key_heads)};
    net_.builder().set_origin(name + "attention");
    cache.prepend_past(parts);
    parts.ends_together = true;
    parts.mask_selects = window != 0 && window < model_.rotary.context;
    if (parts.mask_selects) parts.add_mask(window_mask(parts.k, window));
    const ValueId result = parts.attend(model_.attention_scale, /*causal=*/true, /*zero_masked_rows=*/false);
    return net_.reshape_to(net_.transpose(result, {0, 2, 1, 3}), {0, 0, model_.heads * model_.head_size});
  }

  ValueId mlp(ValueId x, const std::string& name) {
    const std::vector<ValueId> gate_and_up =
        projections(x, name + "gate_up_proj",
                    {linear(name + "gate_proj", model_.mlp_width, model_.has_mlp_bias),
                     linear(name + "up_proj", model_.mlp_width, model_.has_mlp_bias)});
    const ValueId gate =
        net_.activate(gate_and_up[0], model_.config, model_.activation_key, model_.default_activation);
    return net_.linear(net_.add("Mul", {gate, gate_and_up[1]}),
                       linear(name + "down_proj", model_.width, model_.has_mlp_bias));
  }

  Import& import_;
  const Decoder& model_;
  Network net_;
  ValueId tokens_ = kNoValue;
  ValueId positions_ = kNoValue;
  ValueId lengths_ = kNoValue;
  std::map<int64_t, ValueId> masks_;  // By window.
};

}  // namespace

void build_decoder(Import& import, const Decoder& decoder) { DecoderBuilder(import, decoder).build(); }

}  // namespace npurt::hub
