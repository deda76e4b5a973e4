// Tokens that are found in the text before it is cut into words, such as <|im_start|>.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "tasks/text/chains/normalizer.h"
#include "tasks/text/json.h"
#include "tasks/text/models/trie.h"
#include "tasks/text/models/word_model.h"
#include "tasks/text/unicode/pattern.h"

namespace npurt::text {

struct AddedToken {
  // What is searched for and decoded: the content, or its normal form.
  std::string text;
  bool normalized;   // It is searched for after the normalizer has run.
  bool single_word;  // Not next to a word character.
  bool lstrip;       // It swallows the white space before it.
  bool rstrip;       // And after it.
};

class AddedTokens {
 public:
  // `further` is tokenizer_config.json's added_tokens_decoder, whose entries come after those of the list.
  AddedTokens(Json list, Json further, const Vocabulary& model, const Normalizer& normalizer);

  const Vocabulary& contents() const { return contents_; }
  const AddedToken* find(TokenId id) const;
  // For every id of the model and of these.
  const std::vector<bool>& special() const { return special_; }
  // Those, and the markers that the text spells.
  std::vector<bool> control_tokens(std::string_view template_text) const;

  // Appends the ids of those tokens that are `normalized` or that are not, and gives the stretches around
  // them to `between`, all in the order of the text.
  void split(const MarkedText& text, bool normalized, Encoding& out,
             FunctionRef<void(size_t begin, size_t end)> between) const;

 private:
  bool stands_alone(std::string_view text, size_t begin, size_t end) const;

  Vocabulary contents_;
  std::unordered_map<TokenId, AddedToken> tokens_;
  std::vector<bool> special_;
  Trie tries_[2];  // By `normalized`.
  Trie markers_;   // By content.
  std::optional<Pattern> word_character_;
};

}  // namespace npurt::text
