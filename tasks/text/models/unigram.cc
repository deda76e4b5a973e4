// SentencePiece's unigram model: of all ways to cut a word into tokens, the one whose scores have the highest
// sum.
#include <algorithm>

#include "tasks/text/models/trie.h"
#include "tasks/text/models/word_model.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

class Unigram final : public WordModel {
 public:
  explicit Unigram(Json model) : WordModel(model), trie_(vocabulary_) {
    model.allow_only({"type", "unk_id", "vocab", "byte_fallback"});
    for (Json entry : model["vocab"].elements()) scores_.push_back((*++entry.elements().begin()).number());
    constexpr double kUnknownPenalty = 10;
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
    if (model["unk_id"].is_null()) return;
    unknown_ = checked_id(model["unk_id"].count());
    if (!vocabulary_.has(unknown_))
      fail(ErrorCode::kInvalidModel, "tokenizer.json: \"unk_id\" is not in the vocabulary");
  }

  void encode(std::string_view word, Encoding& out) const override {
    std::vector<Path> best = search(word, out);
    // Each path gives its last token. Turn the chain round, so that each start gives the token after it.
    Path later;
    for (size_t at = word.size();; at -= later.size) {
      std::swap(later, best[at]);
      if (at == 0) break;
    }
    for (size_t at = 0, start = 0; at < word.size(); start = at) {
      if (best[at].id != unknown_) {
        out.ids.push_back(best[at].id);
        at += best[at].size;
        continue;
      }
      while (at < word.size() && best[at].id == unknown_) at += best[at].size;
      const std::string_view run = word.substr(start, at - start);
      if (const TokenId id = vocabulary_.find(run); out.allows(id)) {
        out.ids.push_back(id);
      } else if (!append_byte_tokens(run, out)) {
        out.ids.push_back(unknown_);
      }
    }
  }

 private:
  // The best way to reach a position: its score, and its last token.
  struct Path {
    double score = 0;
    uint32_t size = 0;
    TokenId id = kNoToken;
  };

  std::vector<Path> search(std::string_view word, const Encoding& out) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t at = 0, start = 0; at < word.size(); start = at) {
      next_char(word, at);
      const auto improves = [&](size_t size, double score) {
        return best[start + size].size == 0 || best[start].score + score > best[start + size].score;
      };
      const auto take = [&](size_t size, double score, TokenId id) {
        best[start + size] = {best[start].score + score, static_cast<uint32_t>(size), id};
      };
      bool character_is_known = false;
      trie_.find_prefixes(word.substr(start), [&](size_t size, TokenId id) {
        if (!out.allows(id)) return;
        character_is_known |= size == at - start;
        if (improves(size, scores_[id])) take(size, scores_[id], id);
      });
      if (!character_is_known && improves(at - start, unknown_score_))
        take(at - start, unknown_score_, unknown());
    }
    return best;
  }

  Trie trie_;
  std::vector<double> scores_;
  double unknown_score_;
};

}  // namespace

std::unique_ptr<WordModel> read_unigram(Json model) { return std::make_unique<Unigram>(model); }

}  // namespace npurt::text
