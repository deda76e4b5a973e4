// The "model" of a tokenizer.json, which turns one word into tokens.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "tasks/text/json.h"
#include "tasks/text/models/vocabulary.h"

namespace npurt::text {

// The ids of a text so far.
struct Encoding {
  std::vector<TokenId> ids;
  // Null, or true for each id that a word may not become. Many vocabularies hold their control tokens like
  // any other.
  const std::vector<bool>* barred = nullptr;

  bool allows(TokenId id) const { return id != kNoToken && !(barred && (*barred)[id]); }
};

class WordModel {
 public:
  virtual ~WordModel() = default;
  // The word is not empty.
  virtual void encode(std::string_view word, Encoding& out) const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  explicit WordModel(Json model);

  // It fails if the vocabulary has none.
  TokenId unknown() const;
  // Spells the text as <0x41> and so on, if the model falls back on bytes and has all of these.
  bool append_byte_tokens(std::string_view text, Encoding& out) const;

  Vocabulary vocabulary_;
  TokenId unknown_ = kNoToken;

 private:
  std::array<TokenId, 256> byte_tokens_;
};

std::unique_ptr<WordModel> read_word_model(Json model);

std::unique_ptr<WordModel> read_bpe(Json model);
std::unique_ptr<WordModel> read_unigram(Json model);
std::unique_ptr<WordModel> read_word_level(Json model);
std::unique_ptr<WordModel> read_word_piece(Json model);

}  // namespace npurt::text
