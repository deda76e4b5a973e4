#include "tasks/assets/missing_settings.h"

#include "base/error.h"

namespace npurt::tasks {
namespace {

// transformers' and llama.cpp's.
constexpr MissingSetting kMissingSettings[] = {
    {"bad_words_ids"},
    {"constraints"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"guidance_scale", 1},
    {"max_time"},
    {"mirostat", 0},
    {"num_beam_groups", 1},
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"penalty_alpha", 0},
    {"sequence_bias"},
    {"token_healing"},
    {"top_h"},
    {"typical_p", 1},
    {"watermarking_config"},
    {"xtc_probability", 0},
};

bool is_setting_off(text::Json value, std::optional<double> off) {
  return value.is_null() || (value.is_array() && value.elements().size == 0) ||
         (value.kind() == text::Json::Kind::kBool && !value.boolean()) || (off && value.number() == *off);
}

}  // namespace

void refuse_setting(std::string_view file, std::string_view name) {
  fail(ErrorCode::kUnsupported,
       "the model's {} sets '{}', which npurt does not implement; remove it to generate without it", file,
       name);
}

void refuse_missing_settings(text::Json settings, std::string_view file,
                             std::initializer_list<MissingSetting> own) {
  const auto check = [&](const MissingSetting& setting) {
    if (!is_setting_off(settings[setting.name], setting.off)) refuse_setting(file, setting.name);
  };
  for (const MissingSetting& setting : kMissingSettings) check(setting);
  for (const MissingSetting& setting : own) check(setting);
}

}  // namespace npurt::tasks
