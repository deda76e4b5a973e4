#include "importers/hub/architectures/sentence_modules.h"

#include <algorithm>
#include <utility>

#include "graph/compose/softmax.h"

namespace npurt::hub {
namespace {

// Each mode's name, and the flag that older configs have for it. Several modes' results are joined in this
// order.
constexpr std::pair<std::string_view, std::string_view> kPoolingModes[] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"}};

std::string_view class_name(std::string_view dotted) { return dotted.substr(dotted.rfind('.') + 1); }

Config settings_in(const Import& import, const std::string& path, bool is_required) {
  std::optional<Json> json = import.read_json(path);
  if (!json && is_required)
    fail(ErrorCode::kInvalidModel, "modules.json needs {}, which the folder lacks; download the whole model",
         path);
  return {json ? std::move(*json) : Json{.kind = Json::Kind::kObject}, path};
}

void require_text(const Config& config, std::string_view key, std::string_view only) {
  if (config.text(key, only) != only) config.refuse(key);
}

void require_empty(const Config& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) config.section(key);
}

void require_sentences(const Config& config) {
  require_text(config, "module_input_name", "sentence_embedding");
  require_text(config, "module_output_name", "sentence_embedding");
}

// The file is named after the model's family in the oldest folders.
Config transformer_settings(const Import& import) {
  for (const std::string_view family : {"bert", "roberta", "camembert", "xlm-roberta"}) {
    const std::string path = fmt::format("sentence_{}_config.json", family);
    if (std::optional<Json> json = import.read_json(path)) return {std::move(*json), path};
  }
  return settings_in(import, "sentence_bert_config.json", false);
}

void note_tokenizing(Import& import, const Config& settings, int64_t most_tokens) {
  require_text(settings, "transformer_task", "feature-extraction");
  require_text(settings, "module_output_name", "token_embeddings");
  const Config text = settings.section("modality_config").section("text");
  require_text(text, "method", "forward");
  require_text(text, "method_output_name", "last_hidden_state");
  require_empty(settings, {"processing_kwargs", "model_args", "tokenizer_args", "config_args"});
  settings.ignore("unpad_inputs");

  const Config tokenizer = settings_in(import, "tokenizer_config.json", false);
  require_text(tokenizer, "truncation_side", "right");
  // A tokenizer without a limit has one of 1e30.
  const double limit = settings.has("max_seq_length")
                           ? static_cast<double>(settings.size("max_seq_length"))
                           : tokenizer.positive("model_max_length", Config::kMaxSize);
  import.metadata["npurt.embed.max_tokens"] =
      std::to_string(static_cast<int64_t>(std::min(limit, static_cast<double>(most_tokens))));
  import.metadata["npurt.embed.lower_case"] = settings.flag("do_lower_case", false) ? "true" : "false";
  settings.refuse_unread();
}

ValueId place_of_token(Network& net, ValueId pooled, bool is_last) {
  return net.add("ArgMax", {net.cast(pooled, DType::kF32)},
                 {{"axis", int64_t{1}}, {"keepdims", int64_t{1}}, {"select_last_index", int64_t{is_last}}});
}

// Whatever the tokens that are not pooled hold, they change no bit.
ValueId pool_by(Network& net, std::string_view mode, ValueId tokens, ValueId pooled) {
  if (mode == "cls" || mode == "lasttoken")
    return net.add("GatherND", {tokens, place_of_token(net, pooled, mode != "cls")},
                   {{"batch_dims", int64_t{1}}});
  const ValueId counted = net.unsqueeze(pooled, {2});
  const auto over_tokens = [&](std::string_view op, ValueId terms, double neutral) {
    return net.reduce(op, net.add("Where", {counted, terms, net.scalar(DType::kF32, neutral)}), {1}, false);
  };
  if (mode == "max") return over_tokens("ReduceMax", tokens, compose::kHidden);
  ValueId weights = net.scalar(DType::kF32, 1);
  if (mode == "weightedmean")
    weights =
        net.unsqueeze(net.cast(net.with_scalar("Add", net.iota(net.size(pooled, 1)), 1), DType::kF32), {1});
  const ValueId total = net.with_scalar("Max", over_tokens("ReduceSum", weights, 0), 1e-9);
  return net.add("Div", {over_tokens("ReduceSum", net.scaled(tokens, weights), 0),
                         mode == "mean_sqrt_len_tokens" ? net.add("Sqrt", {total}) : total});
}

}  // namespace

SentenceModules::SentenceModules(Import& import, int64_t most_tokens) : import_(import) {
  const std::optional<Json> list = import.read_json("modules.json");
  if (!list) {
    modes_ = {"mean"};
    note_tokenizing(import, {{.kind = Json::Kind::kObject}, "sentence_bert_config.json"}, most_tokens);
    return;
  }
  const Config whole = settings_in(import, "config_sentence_transformers.json", false);
  require_text(whole, "model_type", "SentenceTransformer");
  whole.ignore("__version__ prompts default_prompt_name similarity_fn_name");
  whole.refuse_unread();
  import.keep_file("config_sentence_transformers.json");

  if (list->kind != Json::Kind::kList || list->items.size() < 2)
    fail(ErrorCode::kInvalidModel, "modules.json must list a Transformer and then a Pooling");
  for (size_t place = 0; place < list->items.size(); ++place) {
    const Config entry(list->items[place], "modules.json");
    const std::string type = entry.text("type");
    Module module{std::string(class_name(type)), entry.text("path", "")};
    const bool is_known =
        place < 2 ? module.type == (place == 0 ? "Transformer" : "Pooling")
                  : module.type == "Dense" || module.type == "Normalize" || module.type == "Dropout";
    if (!is_known || !type.starts_with("sentence_transformers."))
      entry.refuse("type", "npurt has a Transformer, then a Pooling, and then Dense and Normalize");
    if (place == 0 && !module.folder.empty())
      entry.refuse("path", "the encoder must lie in the model's own folder");
    if (place == 1) read_pooling(module);
    if (place > 1) later_.push_back(std::move(module));
  }
  note_tokenizing(import, transformer_settings(import), most_tokens);
}

void SentenceModules::read_pooling(const Module& module) {
  const Config config = settings_in(import_, module.folder + "/config.json", true);
  for (const auto& [mode, flag] : kPoolingModes) {
    if (config.flag(flag, false)) modes_.emplace_back(mode);
  }
  if (config.has("pooling_mode")) {
    const bool is_list = config.json().find("pooling_mode")->kind == Json::Kind::kList;
    modes_ = is_list ? config.texts("pooling_mode") : std::vector{config.text("pooling_mode")};
  }
  if (modes_.empty()) modes_ = {"mean"};
  const auto is_known = [](const std::string& mode) {
    return std::ranges::any_of(kPoolingModes, [&](const auto& known) { return known.first == mode; });
  };
  if (!std::ranges::all_of(modes_, is_known) || modes_.size() > std::size(kPoolingModes))
    config.refuse("pooling_mode");
  skips_prompt_ = !config.flag("include_prompt", true);
  config.ignore("*embedding_dimension");
  config.refuse_unread();
}

bool SentenceModules::picks_token() const {
  return modes_.size() == 1 && (modes_[0] == "cls" || modes_[0] == "lasttoken");
}

ValueId SentenceModules::picked_token(Network& net, ValueId pooled) const {
  return place_of_token(net, pooled, modes_[0] != "cls");
}

ValueId SentenceModules::pool(Network& net, ValueId tokens, ValueId pooled) const {
  net.builder().set_origin("pooling");
  std::vector<ValueId> parts;
  for (const std::string& mode : modes_) parts.push_back(pool_by(net, mode, tokens, pooled));
  return parts.size() == 1 ? parts[0] : net.concat(parts, 1);
}

ValueId SentenceModules::dense(ValueId x, const Module& module) const {
  const Config config = settings_in(import_, module.folder + "/config.json", true);
  Checkpoint weights = import_.checkpoint.open_subfolder(module.folder);
  Network net(weights, import_.options, import_.draft);
  const int64_t inputs = net.fixed_size(x, 1);
  if (config.size("in_features") != inputs) config.reject("in_features", std::to_string(inputs));
  const int64_t outputs = config.size("out_features");
  ValueId y = net.linear(x, {"linear", outputs, config.flag("bias", true)});
  const std::string activation = config.text("activation_function", "torch.nn.Tanh");
  const std::string_view name = activation.starts_with("torch.") ? class_name(activation) : "";
  if (name == "Tanh" || name == "Sigmoid") {
    y = net.add(name, {y});
  } else if (name == "GELU" || name == "SiLU") {
    y = net.add(name == "GELU" ? "Gelu" : "Silu", {y});
  } else if (name == "ReLU") {
    y = net.with_scalar("Max", y, 0);
  } else if (name != "Identity") {
    config.refuse("activation_function");
  }
  if (config.flag("use_residual", false))
    y = net.add("Add", {y, inputs == outputs ? x : net.linear(x, {"residual", outputs})});
  require_sentences(config);
  config.refuse_unread();
  return y;
}

ValueId SentenceModules::finish(Network& net, ValueId sentences) const {
  for (const Module& module : later_) {
    if (module.type == "Dense") sentences = dense(sentences, module);
    if (module.type != "Normalize") continue;
    const Config config = settings_in(import_, module.folder + "/config.json", false);
    require_sentences(config);
    config.refuse_unread();
    net.builder().set_origin("normalize");
    const ValueId squares = net.reduce("ReduceSum", net.add("Mul", {sentences, sentences}), {1}, true);
    sentences = net.add("Div", {sentences, net.with_scalar("Max", net.add("Sqrt", {squares}), 1e-12)});
  }
  return sentences;
}

}  // namespace npurt::hub
