// Chooses a reply's tokens from their logits, with transformers' penalties and filters in its order.
#pragma once

#include <optional>
#include <random>
#include <span>
#include <vector>

#include "tasks/generate/generation_config.h"

namespace npurt::tasks {

// One position's logits, and the memory in which a token is chosen from them. All replies share one.
struct Logits {
  // Makes room for a vocabulary's logits, for the caller to fill.
  std::span<float> resize(size_t count);
  // Takes only a vocabulary's greatest logits, which are in falling order.
  void assign_candidates(std::span<const float> greatest, std::span<const int64_t> their_ids);
  // Null for a token that is not among them.
  float* find(size_t id);

  size_t size = 0;
  std::vector<float> values;  // Padded to whole blocks with minus infinity.
  // The tokens of the values, ascending, unless they are the whole vocabulary. No other is above the ceiling.
  std::vector<TokenId> candidates;
  float ceiling = 0;
  std::vector<float> block_maxima;
  std::vector<TokenId> ids;  // The places of the values that top-k has kept.
  std::vector<float> selection;
};

class Sampler {
 public:
  // It keeps a reference to the settings.
  Sampler(const ReplySettings& settings, size_t prompt_size)
      : settings_(settings), prompt_size_(prompt_size), random_(settings.seed) {}

  // `tokens` are the prompt and the reply so far. It overwrites the logits, and refuses NaN and infinity.
  // Of candidates it chooses the token that it would of all, or none where another might have been in play.
  std::optional<TokenId> choose(Logits& logits, std::span<const TokenId> tokens);
  // How many are likely to be enough for that, or 0 if `most` are not.
  size_t candidates_needed(size_t most) const;

 private:
  void penalize(Logits& logits, std::span<const TokenId> tokens);
  void forbid(Logits& logits, std::span<const TokenId> tokens) const;

  const ReplySettings& settings_;
  size_t prompt_size_;
  std::mt19937_64 random_;
  std::vector<TokenId> distinct_;  // Those among the first `counted_` tokens, sorted.
  size_t counted_ = 0;
};

}  // namespace npurt::tasks
