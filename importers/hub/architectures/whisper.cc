// Whisper as one graph, whose inputs' sizes say what a run is for:
//
//   A window and tokens   The encoder runs, and a state keeps its keys and values for every decoder layer.
//   Tokens alone          The decoder goes on, with that state.
//   A window alone        Only its spectrogram's peak is found. A sound's windows share one floor, below the
//                         highest of their peaks.
#include "graph/compose/attention.h"
#include "importers/control_nodes.h"
#include "importers/hub/architectures.h"
#include "importers/hub/architectures/log_mel.h"

namespace npurt::hub {
namespace {

constexpr double kWhisperEpsilon = 1e-5;

struct WhisperSizes {
  explicit WhisperSizes(const Import& import)
      : config(import.config),
        root(import.checkpoint.has("encoder.conv1.weight") ? "" : "model."),
        width(config.size("d_model", 384)),
        bands(config.size("num_mel_bins", 80)),
        positions(config.size("max_source_positions", 1500)),
        decoder_layers(config.size("decoder_layers", 4)),
        decoder_heads(heads("decoder_attention_heads")) {}

  int64_t heads(std::string_view key) const {
    if (width % config.size(key, 6) != 0) config.reject(key, "a divisor of d_model");
    return config.size(key, 6);
  }
  std::string layer(std::string_view stack, int64_t index) const {
    return fmt::format("{}{}.layers.{}.", root, stack, index);
  }
  Linear projection(const std::string& attention, std::string_view which) const {
    return {fmt::format("{}.{}_proj", attention, which), width, which != "k"};
  }
  // Each decoder layer's keys, and then its values.
  Shape cross_shape() const { return {2 * decoder_layers, decoder_heads, positions, width / decoder_heads}; }

  const Config& config;
  std::string root;
  int64_t width;
  int64_t bands;
  int64_t positions;
  int64_t decoder_layers;
  int64_t decoder_heads;
};

// Each token reads all of the encoder's keys and values, which outweigh the decoder's layers.
DType encoded_dtype(const ImportOptions& options) {
  return options.will_be_quantized ? DType::kF16 : DType::kF32;
}

MelSettings read_mel_settings(Import& import, const WhisperSizes& sizes) {
  const std::string file = "preprocessor_config.json";
  std::optional<Json> json = import.read_json(file);
  // Processors that transformers 5 saves hold it as a section.
  if (const std::optional<Json> whole = json ? std::nullopt : import.read_json("processor_config.json")) {
    if (const Json* section = whole->find("feature_extractor")) json = *section;
  }
  const Config config(json.value_or(Json{.kind = Json::Kind::kObject}), file);
  const MelSettings mel{.sample_rate = config.size("sampling_rate", 16000),
                        .frame_samples = config.size("n_fft", 400),
                        .hop = config.size("hop_length", 160),
                        .bands = config.size("feature_size", sizes.bands)};
  constexpr int64_t kLongestFrame = 4096;
  if (mel.frame_samples > kLongestFrame || mel.frame_samples < 2 * mel.hop || mel.frame_samples % 2 != 0)
    config.refuse("n_fft", "it must be even, at most 4096, and at least twice hop_length");
  if (mel.bands != sizes.bands) config.reject("feature_size", "config.json's num_mel_bins");
  if (config.size("chunk_length", 30) * mel.sample_rate != 2 * sizes.positions * mel.hop)
    config.reject("chunk_length", "as long as config.json's max_source_positions");
  for (const std::string_view key : {"dither", "padding_value"}) {
    if (config.number(key, 0) != 0) config.refuse(key);
  }
  if (config.text("padding_side", "right") != "right") config.refuse("padding_side");
  // transformers computes these anew.
  config.ignore(
      "mel_filters n_samples nb_max_frames feature_extractor_type processor_class return_attention_mask");
  config.refuse_unread();
  import.metadata["npurt.files." + file] =
      fmt::format(R"({{"sampling_rate": {}, "n_fft": {}, "hop_length": {}}})", mel.sample_rate,
                  mel.frame_samples, mel.hop);
  return mel;
}

compose::AttentionParts self_attention(Network& net, const WhisperSizes& sizes, const std::string& layer,
                                       ValueId x, int64_t heads) {
  const auto projection = [&](std::string_view which) {
    return sizes.projection(layer + "self_attn", which);
  };
  const Values qkv = net.linears(net.layer_norm(x, layer + "self_attn_layer_norm", kWhisperEpsilon),
                                 {projection("q"), projection("k"), projection("v")});
  const auto part = [&](int index) { return compose::split_heads(net, qkv[index], heads); };
  return {net, part(0), part(1), part(2)};
}

ValueId add_attended(Network& net, const WhisperSizes& sizes, const std::string& name, ValueId x,
                     compose::AttentionParts& attention, bool causal) {
  const ValueId attended = compose::merge_heads(net, attention.attend({}, causal, false));
  return net.add("Add", {net.linear(attended, sizes.projection(name, "out")), x});
}

ValueId add_feed_forward(Network& net, const WhisperSizes& sizes, const std::string& layer, ValueId x,
                         std::string_view inner_size) {
  ValueId inner = net.layer_norm(x, layer + "final_layer_norm", kWhisperEpsilon);
  inner = net.linear(inner, {layer + "fc1", sizes.config.size(inner_size, 1536), true});
  inner = net.activate(inner, sizes.config, "activation_function", "gelu");
  return net.add("Add", {net.linear(inner, {layer + "fc2", sizes.width, true}), x});
}

// From [1, bands, frames] to cross_shape().
ValueId encode_window(Network& net, const WhisperSizes& sizes, ValueId x) {
  const std::string encoder = sizes.root + "encoder.";
  for (const int64_t stride : {1, 2}) {
    const std::string name = fmt::format("{}conv{}", encoder, stride);
    const ValueId filters = net.parameter(name + ".weight", {sizes.width, net.fixed_size(x, 1), 3});
    const ValueId bias = net.parameter(name + ".bias", {sizes.width});
    net.builder().set_origin(name);
    x = net.add("Gelu",
                {net.add("Conv", {x, filters, bias}, {{"pads", Shape{1, 1}}, {"strides", Shape{stride}}})});
  }
  x = net.add("Add", {net.transpose(x, {0, 2, 1}),
                      net.parameter(encoder + "embed_positions.weight", {sizes.positions, sizes.width})});
  for (int64_t index = 0; index < sizes.config.size("encoder_layers", 4); ++index) {
    const std::string layer = sizes.layer("encoder", index);
    compose::AttentionParts attention =
        self_attention(net, sizes, layer, x, sizes.heads("encoder_attention_heads"));
    x = add_attended(net, sizes, layer + "self_attn", x, attention, false);
    x = add_feed_forward(net, sizes, layer, x, "encoder_ffn_dim");
  }
  std::vector<Linear> projections;
  for (int64_t index = 0; index < sizes.decoder_layers; ++index) {
    for (const std::string_view which : {"k", "v"})
      projections.push_back(sizes.projection(sizes.layer("decoder", index) + "encoder_attn", which));
  }
  x = net.joined_linears(net.layer_norm(x, encoder + "layer_norm", kWhisperEpsilon), projections);
  const Shape cross = sizes.cross_shape();
  return net.transpose(net.reshape_to(x, {cross[2], cross[0], cross[1], cross[3]}), {1, 2, 0, 3});
}

// Gives the keys and values to use, and the state's next value, which is empty where it stays as it is.
Values encode_if(Import& import, const WhisperSizes& sizes, ValueId is_new, ValueId features, ValueId state) {
  Draft taken(&import.draft);
  Network net(import, taken);
  const ValueId window =
      net.reshape_to(taken.bring(import.draft, features), {1, sizes.bands, 2 * sizes.positions});
  const DType dtype = import.draft.graph().dtype(state);
  const ValueId encoded = net.cast(encode_window(net, sizes, window), dtype);
  Draft other(&import.draft);
  // An empty output counts as a placeholder only in a branch where a node reads the state.
  const ValueId known = other.bring(import.draft, state);
  const Values kept{known, Network(import, other).slice(known, 0, 0, 0)};
  return add_if(import.draft, is_new, {taken, {encoded, encoded}}, {other, kept});
}

// Gives the logits. It replaces each layer's past keys and values in `caches` with the present ones.
ValueId decode_tokens(Network& net, const WhisperSizes& sizes, ValueId ids, ValueId positions, ValueId cross,
                      Values& caches) {
  const Config& config = sizes.config;
  const std::string decoder = sizes.root + "decoder.";
  const int64_t vocabulary = config.size("vocab_size", 51865);
  const bool is_tied = config.flag("tie_word_embeddings", true);
  ValueId x = net.embedding(ids, decoder + "embed_tokens", vocabulary, sizes.width, is_tied);
  x = net.add("Add", {x, net.embedding(positions, decoder + "embed_positions",
                                       config.size("max_target_positions", 448), sizes.width)});
  for (int64_t index = 0; index < sizes.decoder_layers; ++index) {
    const std::string layer = sizes.layer("decoder", index);
    compose::AttentionParts own = self_attention(net, sizes, layer, x, sizes.decoder_heads);
    own.prepend_past(caches[2 * index], caches[2 * index + 1]);
    caches[2 * index] = own.k;
    caches[2 * index + 1] = own.v;
    x = add_attended(net, sizes, layer + "self_attn", x, own, true);

    const ValueId q = net.linear(net.layer_norm(x, layer + "encoder_attn_layer_norm", kWhisperEpsilon),
                                 sizes.projection(layer + "encoder_attn", "q"));
    const auto encoded = [&](int64_t part) { return net.widen(net.slice(cross, 0, part, part + 1)); };
    compose::AttentionParts heard{net, compose::split_heads(net, q, sizes.decoder_heads), encoded(2 * index),
                                  encoded(2 * index + 1)};
    x = add_attended(net, sizes, layer + "encoder_attn", x, heard, false);
    x = add_feed_forward(net, sizes, layer, x, "decoder_ffn_dim");
  }
  x = net.layer_norm(x, decoder + "layer_norm", kWhisperEpsilon);
  return net.linear(x, {is_tied ? decoder + "embed_tokens" : "proj_out", vocabulary});
}

}  // namespace

void build_whisper(Import& import) {
  const WhisperSizes sizes(import);
  import.config.ignore(
      "num_hidden_layers is_encoder_decoder *_layerdrop init_std *suppress_tokens forced_decoder_ids "
      "max_length apply_spec_augment mask_* median_filter_width classifier_proj_size use_weighted_layer_sum");
  // These sizes shape the ports, so they are held against tensors first.
  import.checkpoint.get(sizes.root + "encoder.conv1.weight", {sizes.width, sizes.bands, 3});
  import.checkpoint.get(sizes.root + "encoder.embed_positions.weight", {sizes.positions, sizes.width});
  import.checkpoint.get(sizes.layer("decoder", sizes.decoder_layers - 1) + "fc2.bias", {sizes.width});
  const MelSettings mel = read_mel_settings(import, sizes);
  const int64_t frames = 2 * sizes.positions;

  const DeclaredDim windows{.name = "windows"};
  const std::vector<DeclaredDim> tokens{{1}, {.name = "sequence"}};
  const ValueId audio =
      import.input("audio", DType::kF32, {windows, {(frames - 1) * mel.hop + mel.frame_samples}});
  const ValueId frame_mask = import.input("frame_mask", DType::kI64, {windows, {frames}});
  const ValueId known_peak = import.input("known_peak", DType::kF32, {windows, {1}});
  const ValueId ids = import.input("input_ids", DType::kI64, tokens);
  const ValueId positions = import.input("position_ids", DType::kI64, tokens);
  const Shape shape = sizes.cross_shape();
  const ValueId state = import.input("past_encoded", encoded_dtype(import.options),
                                     {{shape[0]}, {shape[1]}, {shape[2]}, {shape[3]}});
  const auto cache_name = [](std::string_view when, size_t index) {
    return fmt::format("{}.{}.{}", when, index / 2, index % 2 == 0 ? "key" : "value");
  };
  Values caches(2 * sizes.decoder_layers);
  for (size_t index = 0; index < caches.size(); ++index) {
    caches[index] = import.input(cache_name("past_key_values", index), DType::kF32,
                                 {{1}, {shape[1]}, {.name = "past"}, {shape[3]}});
  }

  Network net(import, import.draft);
  net.builder().set_origin("spectrogram");
  const ValueId is_frame = net.unsqueeze(net.with_scalar("Greater", frame_mask, 0), {1});
  const auto in_frames = [&](ValueId x, double otherwise) {
    return net.add("Where", {is_frame, x, net.scalar(DType::kF32, otherwise)});
  };
  const ValueId levels = log_mel_spectrogram(net, audio, mel);
  const ValueId peak =
      net.add("Max", {net.reduce("ReduceMax", in_frames(levels, compose::kHidden), {1, 2}, true),
                      net.unsqueeze(known_peak, {2})});
  const ValueId floored = net.add("Max", {levels, net.with_scalar("Sub", peak, 8)});
  const ValueId features = in_frames(net.with_scalar("Div", net.with_scalar("Add", floored, 4), 4), 0);

  const auto has_some = [&](ValueId x, int64_t axis) {
    return net.with_scalar("Greater", net.size(x, axis), 0);
  };
  const Values cross =
      encode_if(import, sizes, net.add("And", {has_some(audio, 0), has_some(ids, 1)}), features, state);
  import.output("logits", decode_tokens(net, sizes, ids, positions, cross[0], caches));
  import.output("peak", net.squeeze(peak, {2}));
  import.output("present_encoded", cross[1]);
  for (size_t index = 0; index < caches.size(); ++index)
    import.output(cache_name("present", index), caches[index]);
  import.states = 1 + caches.size();
  import.checkpoint.refuse_unused(sizes.root + "encoder.");
  import.checkpoint.refuse_unused(sizes.root + "decoder.");
}

}  // namespace npurt::hub
