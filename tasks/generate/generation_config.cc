#include "tasks/generate/generation_config.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/c_arguments.h"
#include "base/os/process.h"
#include "tasks/assets/missing_settings.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::tasks {
namespace {

using text::Json;

// What slots can hold. It also stands for a context that no file tells.
constexpr int64_t kLongestContext = int64_t{1} << 29;

// One value counts as a list.
std::vector<Json> items_of(const Json& json) {
  if (!json.is_array() && !json.is_null()) return {json};
  std::vector<Json> items;
  for (const Json item : json.elements()) items.push_back(item);
  return items;
}

// Some files have -1 for "none".
std::vector<TokenId> token_list(const Json& json) {
  std::vector<TokenId> ids;
  for (const Json& item : items_of(json)) {
    if (const int64_t id = item.integer(); id >= 0 && id <= std::numeric_limits<TokenId>::max())
      ids.push_back(static_cast<TokenId>(id));
  }
  return ids;
}

ReplySettings read_reply_settings(const Json& json, const char* file) {
  refuse_missing_settings(json, file, {{"forced_decoder_ids"}});
  ReplySettings settings;
  const auto read_real = [&](const char* key, double& value) {
    if (!json[key].is_null()) value = json[key].number();
  };
  const auto read_whole = [&](const char* key, auto& value) {
    if (!json[key].is_null()) value = json[key].integer();
  };
  settings.do_sample = json["do_sample"].boolean_or(false);
  read_real("temperature", settings.temperature);
  read_whole("top_k", settings.top_k);
  read_real("top_p", settings.top_p);
  read_real("min_p", settings.min_p);
  read_real("repetition_penalty", settings.repetition_penalty);
  read_whole("no_repeat_ngram_size", settings.no_repeat_ngram_size);
  read_whole("max_new_tokens", settings.max_new_tokens);
  read_whole("max_length", settings.max_length);
  read_whole("min_new_tokens", settings.min_new_tokens);
  if (json["min_new_tokens"].is_null()) read_whole("min_length", settings.min_length);
  settings.top_k = std::max<int64_t>(settings.top_k, 0);  // Files that are written for vLLM have -1.
  settings.suppress_tokens = token_list(json["suppress_tokens"]);
  settings.begin_suppress_tokens = token_list(json["begin_suppress_tokens"]);
  for (const Json& stop : items_of(json["stop_strings"])) settings.stop_strings.emplace_back(stop.string());
  return settings;
}

std::optional<int64_t> length_in_metadata(const Assets& assets, const std::string& key) {
  const std::optional<std::string> found = assets.metadata(key);
  if (!found) return std::nullopt;
  int64_t length = 0;
  const char* end = found->data() + found->size();
  if (std::from_chars(found->data(), end, length).ptr != end || length < 1)
    fail(ErrorCode::kInvalidModel, "the metadata '{}' is not a number of tokens", key);
  return length;
}

int64_t find_context_length(const Assets& assets, const Json& config, const Json& genai_model) {
  if (const auto length = length_in_metadata(assets, "npurt.context_length"))
    return std::min(*length, kLongestContext);
  const text::JsonDocument tokenizer_config = assets.json("tokenizer_config.json");
  for (const Json& length : {genai_model["context_length"], config["max_position_embeddings"],
                             config["text_config"]["max_position_embeddings"], config["n_positions"],
                             config["max_seq_len"], tokenizer_config.root()["model_max_length"]}) {
    // transformers writes 1e30 for "no limit".
    if (!length.is_null() && length.number() >= 1)
      return static_cast<int64_t>(std::min<double>(length.number(), kLongestContext));
  }
  return kLongestContext;
}

bool names_stop_tokens(const Json& json) {
  for (const Json member : json.members()) {
    if (member.key() == "eos_token_id") return true;
  }
  return false;
}

void check_setting(bool is_valid, const char* name, double value, const char* allowed) {
  if (!is_valid || !std::isfinite(value)) fail(kInvalid, "{} is {}, but it must be {}", name, value, allowed);
}

// A file and a caller name the limit differently.
void check_ranges(const ReplySettings& settings, const char* limit_name) {
  const int64_t limit = settings.max_new_tokens.value_or(0);
  check_setting(limit >= 0, limit_name, static_cast<double>(limit), "0 or more");
  check_setting(settings.repetition_penalty >= 1e-6 && settings.repetition_penalty <= 1e6,
                "repetition_penalty", settings.repetition_penalty, "from 1e-6 to 1e6");
  check_setting(settings.temperature >= 0, "temperature", settings.temperature, "0 or more");
  check_setting(settings.top_k >= 0, "top_k", static_cast<double>(settings.top_k), "0 or more");
  check_setting(settings.top_p >= 0 && settings.top_p <= 1, "top_p", settings.top_p, "from 0 to 1");
  check_setting(settings.min_p >= 0 && settings.min_p <= 1, "min_p", settings.min_p, "from 0 to 1");
  for (const TokenId id : settings.stop_tokens) check_setting(id >= 0, "a stop token", id, "0 or more");
  for (const std::string& stop : settings.stop_strings) {
    if (stop.empty()) fail(kInvalid, "a stop string is empty");
    text::require_utf8(stop, "a stop string");
  }
}

ReplySettings overridden(ReplySettings settings, const npurt_sampling& given) {
  const auto take = [](auto value, auto& setting) {
    if (value != static_cast<int>(NPURT_MODEL_DEFAULT)) setting = value;
    return value != static_cast<int>(NPURT_MODEL_DEFAULT);
  };
  take(given.max_tokens, settings.max_new_tokens);
  take(given.repetition_penalty, settings.repetition_penalty);
  settings.do_sample |= take(given.temperature, settings.temperature);
  settings.do_sample |= take(given.top_k, settings.top_k);
  settings.do_sample |= take(given.top_p, settings.top_p);
  settings.do_sample |= take(given.min_p, settings.min_p);
  if (settings.temperature == 0) settings.do_sample = false;

  if (given.ignores_end != 0) {
    settings.stop_tokens.clear();
    settings.stop_strings.clear();
  }
  for (size_t index = 0; index < given.stop_token_count; ++index)
    settings.stop_tokens.push_back(non_null(given.stop_tokens, "stop_tokens")[index]);
  for (size_t index = 0; index < given.stop_string_count; ++index) {
    const char* stop = non_null(given.stop_strings, "stop_strings")[index];
    settings.stop_strings.emplace_back(non_null(stop, "stop_strings[i]"));
  }
  return settings;
}

}  // namespace

void check_reply_settings(const ReplySettings& settings) { check_ranges(settings, "max_tokens"); }

GenerationConfig::GenerationConfig(const Assets& assets, const text::Tokenizer& tokenizer,
                                   const text::ChatTemplate& chat_template) {
  const text::JsonDocument generation = assets.json("generation_config.json");
  const text::JsonDocument genai = assets.json("genai_config.json");
  const text::JsonDocument config = assets.json("config.json");
  if (!generation.root().is_null()) {
    defaults_file = "generation_config.json";
    defaults = read_reply_settings(generation.root(), defaults_file);
  } else if (!genai.root().is_null()) {
    defaults_file = "genai_config.json";
    defaults = read_reply_settings(genai.root()["search"], defaults_file);
  } else {
    defaults_file = "config.json";
    defaults = read_reply_settings(config.root(), defaults_file);
    defaults.max_length.reset();  // Older releases of transformers wrote their default of 20 there.
  }
  context_length = find_context_length(assets, config.root(), genai.root()["model"]);
  rotary_switch_length = length_in_metadata(assets, "npurt.rotary_switch_length").value_or(kLongestContext);
  // Such a limit only repeats the context's, whose end is an error.
  if (defaults.max_length >= context_length) defaults.max_length.reset();

  for (const Json& file :
       {generation.root(), genai.root()["model"], config.root(), config.root()["text_config"]}) {
    if (!names_stop_tokens(file)) continue;
    defaults.stop_tokens = token_list(file["eos_token_id"]);
    return;
  }
  if (const std::string_view end = chat_template.special_token("eos_token"); !end.empty()) {
    if (const std::optional<TokenId> id = tokenizer.find(end)) defaults.stop_tokens = {*id};
  }
}

ReplySettings GenerationConfig::with(const npurt_sampling& given, const text::Tokenizer& tokenizer) const {
  // The caller's values are checked alone first, so what is wrong after that is the file's.
  check_reply_settings(overridden({}, given));
  ReplySettings settings = overridden(defaults, given);
  try {
    check_ranges(settings, "max_new_tokens");
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidModel, "in the model's {}, {}", defaults_file, error.what());
  }
  if (settings.do_sample) settings.seed = given.has_seed != 0 ? given.seed : draw_seed();
  // A special token never shows in the text.
  for (const std::string& stop : settings.stop_strings) {
    if (const auto id = tokenizer.find(stop); id && tokenizer.is_special(*id))
      settings.stop_tokens.push_back(*id);
  }
  return settings;
}

}  // namespace npurt::tasks
