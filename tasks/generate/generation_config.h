// A model's own settings for generation, and those of one reply, which a caller's settings make of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "npurt_tasks.h"
#include "tasks/assets/assets.h"
#include "tasks/text/chat_template.h"
#include "tasks/text/tokenizer.h"

namespace npurt::tasks {

using text::TokenId;

// The names and the defaults are transformers'.
struct ReplySettings {
  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> max_length;  // With the prompt. max_new_tokens takes its place.
  int64_t min_new_tokens = 0;
  int64_t min_length = 0;
  std::vector<TokenId> suppress_tokens;
  std::vector<TokenId> begin_suppress_tokens;
  std::vector<TokenId> stop_tokens;
  std::vector<std::string> stop_strings;
  uint64_t seed = 0;
};

// Refuses values that are out of range.
void check_reply_settings(const ReplySettings& settings);

struct GenerationConfig {
  // Refuses a setting that would change the results and is not implemented.
  GenerationConfig(const Assets& assets, const text::Tokenizer& tokenizer,
                   const text::ChatTemplate& chat_template);

  // The result is checked. A caller may replace a value of the file's that is out of range.
  ReplySettings with(const npurt_sampling& given, const text::Tokenizer& tokenizer) const;

  ReplySettings defaults;
  const char* defaults_file;
  int64_t context_length;
  // A sequence longer than this has other rotary frequencies at all of its positions, as in LongRoPE.
  int64_t rotary_switch_length;
};

}  // namespace npurt::tasks
