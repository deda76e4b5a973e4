#include "tasks/transcribe/token_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace npurt::tasks {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

// Separate maxima, which a compiler keeps in vectors: one chain takes a twentieth of whisper-tiny's step.
float largest_logit(std::span<const float> logits) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> maxima;
  maxima.fill(kForbidden);
  for (; logits.size() >= kLanes; logits = logits.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) maxima[lane] = std::max(maxima[lane], logits[lane]);
  }
  for (const float logit : logits) maxima[0] = std::max(maxima[0], logit);
  return std::ranges::max(maxima);
}

double log_sum_exp(std::span<const float> logits) {
  const float largest = largest_logit(logits);
  if (largest == kForbidden) return largest;
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

}  // namespace

void suppress_tokens(const WhisperSettings& settings, std::span<const text::TokenId> chosen,
                     std::span<float> logits) {
  for (const text::TokenId token : settings.suppressed) logits[token] = kForbidden;
  if (!chosen.empty()) return;
  for (const text::TokenId token : settings.suppressed_first) logits[token] = kForbidden;
}

void apply_timestamp_rules(const WhisperSettings& settings, std::span<const text::TokenId> chosen,
                           std::span<float> logits) {
  const auto forbid = [&](int64_t first, int64_t end) {
    end = std::min<int64_t>(end, std::ssize(logits));
    if (first < end) std::fill(logits.begin() + first, logits.begin() + end, kForbidden);
  };
  const int64_t zero = settings.first_timestamp();
  const auto is_timestamp = [&](text::TokenId token) { return token >= zero; };
  logits[settings.no_timestamps] = kForbidden;
  if (chosen.empty()) {
    forbid(0, zero);
    forbid(zero + settings.latest_first_timestamp + 1, settings.vocabulary);
    return;
  }
  const bool has_closed =
      is_timestamp(chosen.back()) && chosen.size() > 1 && !is_timestamp(chosen.rbegin()[1]);
  if (has_closed) {
    forbid(0, settings.end);
  } else if (is_timestamp(chosen.back())) {
    forbid(zero, settings.vocabulary);
  }
  // A segment may start where the last one ended, but must end later than it starts.
  if (const auto last = std::find_if(chosen.rbegin(), chosen.rend(), is_timestamp); last != chosen.rend())
    forbid(zero, *last + (has_closed ? 0 : 1));
  // Neighbouring timestamps share what is one event's probability.
  if (log_sum_exp(logits.subspan(zero)) > largest_logit(logits.first(zero))) forbid(0, zero);
}

text::TokenId likeliest_token(std::span<const float> logits) {
  const float largest = largest_logit(logits);
  if (!std::isfinite(largest))
    fail(ErrorCode::kInvalidModel,
         "the model gives no token a finite score: its weights or its configs are damaged");
  return static_cast<text::TokenId>(std::ranges::find(logits, largest) - logits.begin());
}

double log_probability(std::span<const float> logits, text::TokenId token) {
  return logits[token] - log_sum_exp(logits);
}

}  // namespace npurt::tasks
