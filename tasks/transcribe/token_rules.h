// Which of Whisper's tokens may come next, and the choice among them.
#pragma once

#include <span>

#include "tasks/transcribe/whisper_settings.h"

namespace npurt::tasks {

// Sets the logits of the tokens that may not follow `chosen` to minus infinity.
void suppress_tokens(const WhisperSettings& settings, std::span<const text::TokenId> chosen,
                     std::span<float> logits);
// Likewise, so that text lies between pairs of timestamps that never go back.
void apply_timestamp_rules(const WhisperSettings& settings, std::span<const text::TokenId> chosen,
                           std::span<float> logits);

// The first of the largest. Fails where that is not a finite number.
text::TokenId likeliest_token(std::span<const float> logits);
double log_probability(std::span<const float> logits, text::TokenId token);

}  // namespace npurt::tasks
