// BERT, RoBERTa and MPNet, from a padded batch of tokens to an embedding for each sentence.
//
// The padding is dropped once the tokens are looked up, and the layers work on one packed matrix of tokens.
// Only attention and the pooling see them as sentences again.
#include <algorithm>
#include <bit>
#include <cstdlib>

#include "formats/element.h"
#include "graph/compose/attention.h"
#include "graph/compose/expectations.h"
#include "importers/hub/architectures.h"
#include "importers/hub/architectures/sentence_modules.h"

namespace npurt::hub {
namespace {

struct EncoderFamily {
  std::string_view prefix;  // Of its tensors, in a checkpoint that has a head too.
  std::string_view query = "attention.self.query";
  std::string_view key = "attention.self.key";
  std::string_view value = "attention.self.value";
  std::string_view output = "attention.output.dense";
  std::string_view output_norm = "attention.output.LayerNorm";
  // Where there is one, positions start after it, and skip that token.
  std::optional<int64_t> padding_token;
  bool has_relative_bias = false;  // It then has no token types.
};

class Packing {
 public:
  // `is_token` is bool [batch, length].
  Packing(Network& net, ValueId is_token) : net_(net) {
    net.builder().set_origin("packing");
    const ValueId flat = net.reshape_to(is_token, {-1});
    const ValueId counts = net.add("CumSum", {net.cast(flat, DType::kI64), net.index(0)});
    rows_ = net.reshape(net.with_scalar("Sub", net.with_scalar("Max", counts, 1), 1), net.shape(is_token));
    const std::vector<ValueId> found = net.add_multi("NonZero", {flat}, {}, 2);
    places_ = net.squeeze(net.first(found[0], 1, found[1]), {0});
  }

  // From [batch, length, width] to [tokens, width], and back. Padding then repeats the token before it.
  ValueId pack(ValueId padded) const {
    return net_.add("Gather", {net_.reshape_to(padded, {-1, net_.fixed_size(padded, 2)}), places_});
  }
  ValueId unpack(ValueId packed) const { return net_.add("Gather", {packed, rows_}); }

 private:
  Network& net_;
  ValueId rows_;    // For each place in the batch, its row in the pack.
  ValueId places_;  // The inverse.
};

// Of MPNet's 16 buckets for each direction, 8 hold one distance each, and the rest half an octave.
int64_t distance_bucket(int64_t key_after_query) {
  const int64_t distance = std::abs(key_after_query);
  const auto half_octaves =
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(distance * distance / 64)));
  return (key_after_query > 0 ? 16 : 0) + (distance < 8 ? distance : std::min<int64_t>(7 + half_octaves, 15));
}

// [heads, length, length]
ValueId relative_bias(Network& net, const Config& config, const std::string& name, int64_t heads,
                      ValueId length) {
  constexpr int64_t kBuckets = 32;
  constexpr int64_t kFarthest = 128;
  if (config.size("relative_attention_num_buckets", kBuckets) != kBuckets)
    config.refuse("relative_attention_num_buckets");
  const Tensor by_bucket = net.floats(name, {kBuckets, heads});
  const Tensor by_distance = Tensor::allocate(DType::kF32, {heads, 2 * kFarthest + 1});
  float* next = by_distance.as<float>();
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t distance = -kFarthest; distance <= kFarthest; ++distance)
      *next++ = by_bucket.as<float>()[distance_bucket(distance) * heads + head];
  }
  const ValueId keys = net.iota(length);
  const ValueId apart = net.add("Sub", {net.with_scalar("Add", keys, kFarthest), net.unsqueeze(keys, {1})});
  const ValueId columns = net.with_scalar("Min", net.with_scalar("Max", apart, 0), 2 * kFarthest);
  return net.add("Gather", {net.constant(by_distance), columns}, {{"axis", int64_t{1}}});
}

ValueId token_positions(Network& net, ValueId ids, std::optional<int64_t> padding_token) {
  if (!padding_token) return net.iota(net.size(ids, 1));
  const auto first = static_cast<double>(*padding_token);
  const ValueId counts = net.cast(net.add("Not", {net.with_scalar("Equal", ids, first)}), DType::kI64);
  return net.with_scalar("Add", net.add("Mul", {net.add("CumSum", {counts, net.index(1)}), counts}), first);
}

void build_encoder(Import& import, const EncoderFamily& family) {
  const Config& config = import.config;
  const int64_t width = config.size("hidden_size", 768);
  const int64_t heads = config.size("num_attention_heads", 12);
  const int64_t layers = config.size("num_hidden_layers", 12);
  const int64_t positions = config.size("max_position_embeddings", 512);
  const int64_t first_position = family.padding_token ? *family.padding_token + 1 : 0;
  const double epsilon = config.positive("layer_norm_eps", 1e-12);
  if (width % heads != 0) config.reject("num_attention_heads", "a divisor of hidden_size");
  if (positions <= first_position) config.reject("max_position_embeddings", "above pad_token_id + 1");
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.refuse("position_embedding_type");
  config.ignore("directionality pooler_* tie_word_embeddings");
  const SentenceModules modules(import, positions - first_position);

  Network net(import, import.draft);
  const std::vector<DeclaredDim> batch{{.name = "batch"}, {.name = "sequence"}};
  const ValueId ids = import.input("input_ids", DType::kI64, batch);
  const auto mask_input = [&](const std::string& name) {
    const ValueId mask = import.input(name, DType::kI64, batch);
    return net.with_scalar("Greater", compose::expect_shape(net, mask, name, mask, {net.shape(ids)}), 0);
  };
  const ValueId is_token = mask_input("attention_mask");
  const ValueId pooled = modules.skips_prompt() ? mask_input("pooling_mask") : is_token;
  const Packing packing(net, is_token);

  const std::string root(import.checkpoint.has("embeddings.word_embeddings.weight") ? "" : family.prefix);
  const std::string tables = root + "embeddings.";
  ValueId x = net.embedding(ids, tables + "word_embeddings", config.size("vocab_size"), width);
  ValueId mask = compose::additive_mask(net, net.unsqueeze(is_token, {1, 2}), DType::kF32);
  if (family.has_relative_bias) {
    const std::string name = root + "encoder.relative_attention_bias.weight";
    mask = net.add("Add", {mask, relative_bias(net, config, name, heads, net.size(ids, 1))});
  } else {
    const Shape types{config.size("type_vocab_size", 2), width};
    x = net.add("Add",
                {x, net.slice(net.parameter(tables + "token_type_embeddings.weight", types), 0, 0, 1)});
  }
  const ValueId places = token_positions(net, ids, family.padding_token);
  x = net.add("Add", {x, net.embedding(places, tables + "position_embeddings", positions, width)});
  x = net.layer_norm(packing.pack(x), tables + "LayerNorm", epsilon);

  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto name = [&](std::string_view part) {
      return fmt::format("{}encoder.layer.{}.{}", root, layer, part);
    };
    const auto dense = [&](std::string_view part) { return Linear{name(part), width, true}; };
    const ValueId qkv =
        packing.unpack(net.joined_linears(x, {dense(family.query), dense(family.key), dense(family.value)}));
    const auto part = [&](int64_t index) {
      return compose::split_heads(net, net.slice(qkv, 2, index * width, (index + 1) * width), heads);
    };
    compose::AttentionParts attention{net, part(0), part(1), part(2), mask};
    ValueId attended = compose::merge_heads(net, attention.attend({}, false, false));
    // Where one token is pooled, the others need not pass the rest of the last layer.
    if (layer == layers - 1 && modules.picks_token()) {
      const ValueId picked = modules.picked_token(net, pooled);
      attended = net.add("GatherND", {attended, picked}, {{"batch_dims", int64_t{1}}});
      x = net.add("GatherND", {packing.unpack(x), picked}, {{"batch_dims", int64_t{1}}});
    } else {
      attended = packing.pack(attended);
    }
    x = net.add("Add", {net.linear(attended, dense(family.output)), x});
    x = net.layer_norm(x, name(family.output_norm), epsilon);
    const ValueId inner =
        net.linear(x, {name("intermediate.dense"), config.size("intermediate_size", 3072), true});
    x = net.add("Add",
                {net.linear(net.activate(inner, config, "hidden_act", "gelu"), dense("output.dense")), x});
    x = net.layer_norm(x, name("output.LayerNorm"), epsilon);
  }
  import.checkpoint.refuse_unused(root + "encoder.");
  if (!modules.picks_token()) x = modules.pool(net, packing.unpack(x), pooled);
  import.output("sentence_embedding", modules.finish(net, x));
}

}  // namespace

void build_bert(Import& import) { build_encoder(import, {.prefix = "bert."}); }

void build_roberta(Import& import) {
  const int64_t padding_token = import.config.integer("pad_token_id", 1);
  if (padding_token < 0 || padding_token > Config::kMaxSize) import.config.reject("pad_token_id", "a token");
  build_encoder(import, {.prefix = "roberta.", .padding_token = padding_token});
}

void build_mpnet(Import& import) {
  build_encoder(import, {.prefix = "mpnet.",
                         .query = "attention.attn.q",
                         .key = "attention.attn.k",
                         .value = "attention.attn.v",
                         .output = "attention.attn.o",
                         .output_norm = "attention.LayerNorm",
                         .padding_token = 1,
                         .has_relative_bias = true});
}

}  // namespace npurt::hub
