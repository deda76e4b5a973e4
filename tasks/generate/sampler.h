// Chooses a reply's tokens from their logits, with transformers' penalties and filters in its order.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "tasks/generate/generation_config.h"

namespace npurt::tasks {

// One position's logits, and the memory in which a token is chosen from them. All replies share one.
struct Logits {
  // Makes room for a vocabulary's logits, for the caller to fill.
  std::span<float> resize(size_t count);

  size_t size = 0;
  std::vector<float> values;  // Padded to whole blocks with minus infinity.
  std::vector<float> block_maxima;
  std::vector<TokenId> ids;  // Of the candidates, where they are not the whole vocabulary.
  std::vector<float> selection;
};

class Sampler {
 public:
  // It keeps a reference to the settings.
  Sampler(const ReplySettings& settings, size_t prompt_size)
      : settings_(settings), prompt_size_(prompt_size), random_(settings.seed) {}

  // `tokens` are the prompt and the reply so far. It overwrites the logits, and refuses NaN and infinity.
  TokenId choose(Logits& logits, std::span<const TokenId> tokens);

 private:
  void penalize(std::span<float> logits, std::span<const TokenId> tokens);
  void forbid(std::span<float> logits, std::span<const TokenId> tokens) const;

  const ReplySettings& settings_;
  size_t prompt_size_;
  std::mt19937_64 random_;
  std::vector<TokenId> distinct_;  // Those among the first `counted_` tokens, sorted.
  size_t counted_ = 0;
};

}  // namespace npurt::tasks
