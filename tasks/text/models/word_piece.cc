// WordPiece takes the longest token at each point of a word, and WordLevel takes only whole words.
#include "tasks/text/models/trie.h"
#include "tasks/text/models/word_model.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

class WordPiece final : public WordModel {
 public:
  explicit WordPiece(Json model)
      : WordModel(model),
        starts_(vocabulary_),
        continuations_(vocabulary_, model["continuing_subword_prefix"].string()),
        longest_word_(model["max_input_chars_per_word"].count()) {
    model.allow_only({"type", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word", "vocab"});
  }

  void encode(std::string_view word, Encoding& out) const override {
    if (count_chars(word) > longest_word_) return out.ids.push_back(unknown());
    const size_t first = out.ids.size();
    for (const Trie* trie = &starts_; !word.empty(); trie = &continuations_) {
      size_t longest = 0;
      out.ids.push_back(kNoToken);
      trie->find_prefixes(word, [&](size_t size, TokenId id) {
        if (!out.allows(id)) return;
        longest = size;
        out.ids.back() = id;
      });
      if (longest == 0) {
        out.ids.resize(first);
        return out.ids.push_back(unknown());
      }
      word.remove_prefix(longest);
    }
  }

 private:
  Trie starts_, continuations_;
  size_t longest_word_;
};

class WordLevel final : public WordModel {
 public:
  explicit WordLevel(Json model) : WordModel(model) { model.allow_only({"type", "unk_token", "vocab"}); }

  void encode(std::string_view word, Encoding& out) const override {
    const TokenId id = vocabulary_.find(word);
    out.ids.push_back(out.allows(id) ? id : unknown());
  }
};

}  // namespace

std::unique_ptr<WordModel> read_word_piece(Json model) { return std::make_unique<WordPiece>(model); }
std::unique_ptr<WordModel> read_word_level(Json model) { return std::make_unique<WordLevel>(model); }

}  // namespace npurt::text
