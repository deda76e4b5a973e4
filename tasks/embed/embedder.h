// Texts to embeddings, as sentence-transformers gives them. The pooling and all that follows it are in the
// model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "npurt.hpp"
#include "tasks/assets/assets.h"
#include "tasks/assets/model_session.h"
#include "tasks/text/tokenizer.h"

namespace npurt::tasks {

class Embedder {
 public:
  // `options` are a session's, and may be null.
  Embedder(const npurt_model* model, const npurt_options* options);

  size_t width() const { return width_; }
  size_t max_tokens() const { return max_tokens_; }
  const std::string& named_prompt(std::string_view name) const;

  // Writes a row for each text, and returns how many were cut short. Without a prompt it takes the default.
  size_t embed(std::span<const std::string_view> texts, std::optional<std::string_view> prompt,
               std::span<float> rows);

 private:
  struct Sentence {
    std::vector<text::TokenId> tokens;
    float* row;
  };

  Embedder(const npurt_model* model, const npurt_options* options, const Assets& assets);
  std::vector<text::TokenId> tokenize(std::string_view text, size_t most) const;
  // The first is the longest.
  void run(std::span<const Sentence> pack, size_t unpooled);

  text::Tokenizer tokenizer_;
  ModelSession session_;
  bool skips_prompt_;
  bool lowers_case_;
  size_t width_;
  size_t max_tokens_;
  std::map<std::string, std::string, std::less<>> prompts_;
  std::string default_prompt_;
};

}  // namespace npurt::tasks
