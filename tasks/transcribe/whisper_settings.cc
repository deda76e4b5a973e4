#include "tasks/transcribe/whisper_settings.h"

#include <algorithm>

#include "base/error.h"
#include "tasks/assets/missing_settings.h"

namespace npurt::tasks {
namespace {

using text::Json;
using text::TokenId;

int64_t positive_or(Json value, int64_t otherwise) {
  constexpr int64_t kMost = 1 << 24;
  const int64_t number = value.is_null() ? otherwise : value.integer();
  if (number < 1 || number > kMost)
    fail(ErrorCode::kInvalidModel, "the model's '{}' must be from 1 to {}", value.key(), kMost);
  return number;
}

// "en" from "<|en|>".
std::string bare_code(std::string_view token) {
  const bool is_wrapped = token.size() >= 4 && token.starts_with("<|") && token.ends_with("|>");
  return std::string(is_wrapped ? token.substr(2, token.size() - 4) : token);
}

// Decoding is greedy, and each window starts afresh.
void refuse_other_decoding(Json generation) {
  constexpr std::string_view kFile = "generation_config.json";
  refuse_missing_settings(generation, kFile,
                          {{"condition_on_prev_tokens"},
                           {"do_sample"},
                           {"force_unique_generate_call"},
                           {"min_length", 0},
                           {"min_new_tokens", 0},
                           {"no_repeat_ngram_size", 0},
                           {"prompt_ids"},
                           {"repetition_penalty", 1},
                           {"stop_strings"}});
  if (generation["temperature"].is_array()) refuse_setting(kFile, "temperature");
}

}  // namespace

WhisperSettings::WhisperSettings(Json config, Json preprocessor, Json generation)
    : framing{.sample_rate = positive_or(preprocessor["sampling_rate"], 16000),
              .hop = positive_or(preprocessor["hop_length"], 160),
              .frame_samples = positive_or(preprocessor["n_fft"], 400),
              .window_frames = kFramesPerTimestamp * positive_or(config["max_source_positions"], 1500)},
      vocabulary(positive_or(config["vocab_size"], 51865)),
      positions(positive_or(config["max_target_positions"], 448)) {
  refuse_other_decoding(generation);
  const auto token = [&](Json value) {
    if (value.is_null() || value.integer() < 0 || value.integer() >= vocabulary) {
      fail(ErrorCode::kInvalidModel,
           "'{}' in generation_config.json is missing, or not among the model's {} tokens", value.key(),
           vocabulary);
    }
    return static_cast<TokenId>(value.integer());
  };
  most_new_tokens =
      positive_or(generation["max_new_tokens"], positive_or(generation["max_length"], positions));
  start = token(generation["decoder_start_token_id"]);
  const Json ends = generation["eos_token_id"];
  end = token(ends.is_array() && ends.elements().size == 1 ? *ends.elements().begin() : ends);
  no_timestamps = token(generation["no_timestamps_token_id"]);
  if (no_timestamps <= end)
    fail(ErrorCode::kInvalidModel, "the model's 'no_timestamps_token_id' must follow its 'eos_token_id'");
  const Json latest = generation["max_initial_timestamp_index"];
  latest_first_timestamp =
      latest.is_null() ? vocabulary : static_cast<int64_t>(std::min<size_t>(latest.count(), vocabulary));
  for (const Json id : generation["suppress_tokens"].elements()) suppressed.push_back(token(id));
  for (const Json id : generation["begin_suppress_tokens"].elements()) suppressed_first.push_back(token(id));
  if (const Json value = generation["no_speech_threshold"]; !value.is_null())
    no_speech_threshold = value.number();
  if (const Json value = generation["logprob_threshold"]; !value.is_null())
    log_probability_threshold = value.number();

  if (!generation["is_multilingual"].boolean_or(true)) return;
  for (const Json id : generation["lang_to_id"].members()) languages[bare_code(id.key())] = token(id);
  for (const Json id : generation["task_to_id"].members()) tasks[std::string(id.key())] = token(id);
  // The older way to name a language and a task, as pairs of a position and a token.
  for (const Json pair : generation["forced_decoder_ids"].elements()) {
    if (pair.elements().size != 2 || !generation["language"].is_null() || !generation["task"].is_null())
      continue;
    const Json forced = *++pair.elements().begin();
    if (forced.is_null()) continue;
    for (const auto& [code, id] : languages) language = id == forced.integer() ? code : language;
    for (const auto& [name, id] : tasks) task = id == forced.integer() ? name : task;
  }
  language = bare_code(generation["language"].string_or(language));
  task = std::string(generation["task"].string_or(task));
}

}  // namespace npurt::tasks
