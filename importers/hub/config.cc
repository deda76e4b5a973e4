#include "importers/hub/config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace npurt::hub {
namespace {

// Settings of training, of generation (which reads them itself) and of bookkeeping.
constexpr std::string_view kHarmlessSettings =
    "_* *_token_id *_token_ids *_token_index *_version *dropout* *pdrop *layerdrop architectures auto_map "
    "bad_words_ids begin_suppress_tokens cache_implementation chunk_size_feed_forward custom_pipelines "
    "diversity_penalty do_sample dtype early_stopping encoder_no_repeat_ngram_size "
    "exponential_decay_length_penalty finetuning_task forced_decoder_ids gradient_checkpointing id2label "
    "init_std initializer_factor initializer_range is_llama_config label2id length_penalty max_length "
    "max_new_tokens min_length model_type name_or_path no_repeat_ngram_size num_beam_groups num_beams "
    "num_labels num_return_sequences output_attentions output_hidden_states output_past output_scores prefix "
    "pretraining_tp problem_type repetition_penalty return_dict* suppress_tokens task_specific_params "
    "temperature tf_legacy_loss tokenizer_class top_k top_p torch_dtype torchscript transformers.js_config "
    "typical_p unsloth* use_bfloat16 use_cache attn_implementation";

bool matches_any(std::string_view patterns, std::string_view key) {
  while (!patterns.empty()) {
    std::string_view word = patterns.substr(0, patterns.find(' '));
    patterns.remove_prefix(std::min(word.size() + 1, patterns.size()));
    const bool any_start = word.starts_with('*');
    word.remove_prefix(any_start ? 1 : 0);
    const bool any_end = word.ends_with('*');
    word.remove_suffix(any_end ? 1 : 0);
    if (any_start ? (any_end ? key.find(word) != key.npos : key.ends_with(word))
                  : (any_end ? key.starts_with(word) : key == word))
      return true;
  }
  return false;
}

bool is_off(const Json& value) {
  return value.kind == Json::Kind::kNull || (value.kind == Json::Kind::kBool && value.integer == 0) ||
         (value.kind == Json::Kind::kObject && value.items.empty());
}

bool is_finite_number(const Json& value) { return value.is_number() && std::isfinite(value.real); }

}  // namespace

Config::Config(Json object, std::string file)
    : shared_(std::make_shared<Shared>(Shared{std::move(object), std::move(file)})), object_(&shared_->root) {
  if (object_->kind != Json::Kind::kObject)
    fail(ErrorCode::kInvalidModel, "{} must hold a JSON object", shared_->file);
}

bool Config::has(std::string_view key) const { return object_->find(key) != nullptr && !is_null(key); }

bool Config::is_null(std::string_view key) const {
  const Json* value = object_->find(key);
  return value != nullptr && value->kind == Json::Kind::kNull;
}

const Json* Config::take(std::string_view key, bool is_required) const {
  if (has(key)) return *shared_->read.insert(object_->find(key)).first;
  if (is_required) fail(ErrorCode::kInvalidModel, "{} lacks {}{}", shared_->file, prefix_, key);
  return nullptr;
}

int64_t Config::size(std::string_view key, std::optional<int64_t> fallback) const {
  const int64_t count = integer(key, fallback);
  if (count < 1 || count > kMaxSize) reject(key, fmt::format("from 1 to {}", kMaxSize));
  return count;
}

int64_t Config::integer(std::string_view key, std::optional<int64_t> fallback) const {
  const Json* value = take(key, !fallback);
  if (value == nullptr) return *fallback;
  if (value->kind == Json::Kind::kInteger) return value->integer;
  if (!is_finite_number(*value) || value->real != std::trunc(value->real) || std::abs(value->real) > 0x1p53)
    reject(key, "a whole number");
  return static_cast<int64_t>(value->real);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const Json* value = take(key, !fallback);
  if (value != nullptr && !is_finite_number(*value)) reject(key, "a number");
  return value != nullptr ? value->real : *fallback;
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  // It is used as a float32.
  if (!(value >= 1e-30 && value <= 1e30)) reject(key, "a positive number from 1e-30 to 1e30");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  const Json* value = take(key, false);
  if (value != nullptr && value->kind != Json::Kind::kBool) reject(key, "true or false");
  return value != nullptr ? value->integer != 0 : fallback;
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  const Json* value = take(key, !fallback);
  if (value != nullptr && value->kind != Json::Kind::kText) reject(key, "a text");
  return value != nullptr ? value->text : std::string(*fallback);
}

std::vector<double> Config::numbers(std::string_view key) const {
  std::vector<double> all;
  const Json* list = take(key, false);
  if (list == nullptr) return all;
  if (list->kind != Json::Kind::kList || !std::ranges::all_of(list->items, is_finite_number))
    reject(key, "a list of numbers");
  for (const Json& item : list->items) all.push_back(item.real);
  return all;
}

std::vector<std::string> Config::texts(std::string_view key) const {
  std::vector<std::string> all;
  const Json* list = take(key, false);
  if (list == nullptr) return all;
  for (const Json& item : list->items) {
    if (item.kind == Json::Kind::kText) all.push_back(item.text);
  }
  if (list->kind != Json::Kind::kList || all.size() != list->items.size()) reject(key, "a list of texts");
  return all;
}

Config Config::section(std::string_view key) const {
  static const Json kEmpty{.kind = Json::Kind::kObject};
  const Json* value = take(key, false);
  if (value != nullptr && value->kind != Json::Kind::kObject) reject(key, "an object");
  Config inner = *this;
  inner.object_ = value != nullptr ? value : &kEmpty;
  inner.prefix_ = fmt::format("{}{}.", prefix_, key);
  shared_->sections.insert(inner.object_);
  return inner;
}

void Config::ignore(std::string_view keys) const {
  for (size_t index = 0; index < object_->keys.size(); ++index) {
    if (matches_any(keys, object_->keys[index])) shared_->read.insert(&object_->items[index]);
  }
}

std::string Config::setting_text(std::string_view key) const {
  constexpr size_t kMostShown = 100;
  std::string shown = fmt::format("{}{}", prefix_, key);
  if (const Json* value = object_->find(key)) shown += " = " + json_text(*value);
  if (shown.size() > kMostShown) {
    size_t end = kMostShown;
    while (end > 0 && (shown[end] & 0xc0) == 0x80) --end;
    shown = shown.substr(0, end) + "...";
  }
  return fmt::format("{}: {}", shared_->file, shown);
}

void Config::refuse(std::string_view key, std::string_view remark) const {
  fail(ErrorCode::kUnsupported, "{} is not supported{}{}", setting_text(key), remark.empty() ? "" : "; ",
       remark);
}

void Config::reject(std::string_view key, std::string_view demand) const {
  fail(ErrorCode::kInvalidModel, "{} must be {}", setting_text(key), demand);
}

// It recurses into the sections that an architecture has opened, so no deeper than those.
void Config::refuse_unread() const {
  std::set<std::string_view> later;  // Of a repeated key the last counts.
  for (size_t index = object_->keys.size(); index-- > 0;) {
    const std::string& key = object_->keys[index];
    const Json& value = object_->items[index];
    if (!later.insert(key).second) continue;
    if (shared_->sections.contains(&value)) section(key).refuse_unread();
    if (!shared_->read.contains(&value) && !is_off(value) && !matches_any(kHarmlessSettings, key))
      refuse(key, "if it does not change what the model computes, take it out");
  }
}

}  // namespace npurt::hub
