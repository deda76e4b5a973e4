// Byte-pair encoding: a word starts as its characters, and neighbours are merged in the order of a list.
#include <algorithm>
#include <bit>
#include <functional>
#include <string>

#include "tasks/text/byte_level.h"
#include "tasks/text/models/word_model.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

class Bpe final : public WordModel {
 public:
  explicit Bpe(Json model)
      : WordModel(model),
        prefix_(model["continuing_subword_prefix"].string_or("")),
        suffix_(model["end_of_word_suffix"].string_or("")),
        has_unknown_(!model["unk_token"].is_null()),
        fuse_unknown_(model["fuse_unk"].boolean_or(false)),
        ignore_merges_(model["ignore_merges"].boolean_or(false)) {
    model.allow_only({"type", "dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix",
                      "fuse_unk", "byte_fallback", "ignore_merges", "vocab", "merges"});
    for (char32_t c = 0; c < kByteCharactersEnd; ++c) low_characters_[c] = vocabulary_.find(Utf8(c));
    read_merges(model["merges"]);
  }

  void encode(std::string_view word, Encoding& out) const override {
    if (ignore_merges_) {
      if (const TokenId id = vocabulary_.find(word); out.allows(id)) return out.ids.push_back(id);
    }
    const size_t first = out.ids.size();
    append_characters(word, out);
    if (out.ids.size() - first > 1) merge(first, out);
  }

 private:
  struct Merge {
    TokenId left = kNoToken, right = kNoToken, result = kNoToken;
    uint32_t rank = 0;
  };

  // Where the pair's merge is, or the empty slot for it.
  size_t slot(TokenId left, TokenId right) const {
    const size_t mask = merges_.size() - 1;
    size_t at = (static_cast<uint64_t>(left) << 24 ^ right) * 0x9E3779B97F4A7C15 >> shift_;
    while (merges_[at].left != kNoToken && (merges_[at].left != left || merges_[at].right != right))
      at = (at + 1) & mask;
    return at;
  }

  // Each is "left right" or ["left", "right"].
  void read_merges(Json merges) {
    merges_.resize(std::bit_ceil(merges.elements().size * 3 / 2 + 2));
    shift_ = 64 - std::countr_zero(merges_.size());
    uint32_t rank = 0;
    std::string joined;
    const auto id_of = [&](std::string_view token) {
      const TokenId id = vocabulary_.find(token);
      if (id != kNoToken) return id;
      fail(ErrorCode::kInvalidModel,
           "tokenizer.json: merge {} needs the token \"{}\", which is not in the vocabulary", rank,
           excerpt(token));
    };
    for (Json merge : merges.elements()) {
      std::string_view left, right;
      if (merge.is_string()) {
        const std::string_view both = merge.string();
        if (both.starts_with("#version")) continue;
        const size_t space = both.find(' ');
        if (space != both.npos && space == both.rfind(' '))
          left = both.substr(0, space), right = both.substr(space + 1);
      } else if (Json::Range pair = merge.elements(); pair.size == 2) {
        left = (*pair.first).string();
        right = (*++pair.first).string();
      }
      if (!left.data() || right.size() < prefix_.size() ||
          (right.size() > prefix_.size() && is_continuation(right[prefix_.size()]))) {
        fail(ErrorCode::kInvalidModel, "tokenizer.json: merge {} is not a pair of tokens", rank);
      }
      const Merge entry{id_of(left), id_of(right),
                        id_of(joined.assign(left).append(right.substr(prefix_.size()))), rank};
      merges_[slot(entry.left, entry.right)] = entry;
      ++rank;
    }
  }

  void append_characters(std::string_view word, Encoding& out) const {
    // As in `tokenizers`, an unknown token waits behind the bytes of the characters after it.
    bool unknown_waits = false;
    std::string affixed;
    for (size_t at = 0, start = 0; at < word.size(); start = at) {
      const char32_t c = next_char(word, at);
      std::string_view text = word.substr(start, at - start);
      const bool bare = prefix_.empty() && suffix_.empty();
      if (!bare) {
        affixed.clear();
        if (start > 0) affixed += prefix_;
        affixed += text;
        if (at == word.size()) affixed += suffix_;
        text = affixed;
      }
      const TokenId id = bare && c < kByteCharactersEnd ? low_characters_[c] : vocabulary_.find(text);
      if (out.allows(id)) {
        if (unknown_waits) out.ids.push_back(unknown());
        unknown_waits = false;
        out.ids.push_back(id);
      } else if (!append_byte_tokens(text, out) && has_unknown_) {
        if (unknown_waits && !fuse_unknown_) out.ids.push_back(unknown());
        unknown_waits = true;
      }
    }
    if (unknown_waits) out.ids.push_back(unknown());
  }

  // Merges the ids from `first` on, in n log n steps: a heap holds the candidates, and a linked list the
  // survivors.
  void merge(size_t first, Encoding& out) const {
    TokenId* const ids = out.ids.data() + first;
    if (out.ids.size() - first > INT32_MAX)
      fail(kInvalid, "the text has a word of more than 2^31 characters");
    const auto count = static_cast<int32_t>(out.ids.size() - first);
    struct Links {
      int32_t previous, next;
    };
    struct Candidate {
      uint64_t order;  // The rank, then the position.
      TokenId result;
      bool operator>(const Candidate& other) const { return order > other.order; }
    };
    std::vector<Links> links(count);
    std::vector<Candidate> heap;
    heap.reserve(count);
    const auto merge_at = [&](int32_t left) -> const Merge& {
      return merges_[slot(ids[left], ids[links[left].next])];
    };
    const auto offer = [&](int32_t left) {
      if (left < 0 || links[left].next == count) return;
      const Merge& found = merge_at(left);
      if (!out.allows(found.result)) return;
      heap.push_back({uint64_t{found.rank} << 32 | left, found.result});
      std::push_heap(heap.begin(), heap.end(), std::greater());
    };
    for (int32_t i = 0; i < count; ++i) {
      links[i] = {i - 1, i + 1};
      offer(i);
    }
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater());
      const Candidate best = heap.back();
      heap.pop_back();
      const auto left = static_cast<int32_t>(best.order & UINT32_MAX);
      const int32_t right = links[left].next;
      if (ids[left] == kNoToken || right == count || merge_at(left).result != best.result) continue;
      ids[left] = best.result;
      ids[right] = kNoToken;
      links[left].next = links[right].next;
      if (links[left].next < count) links[links[left].next].previous = left;
      offer(links[left].previous);
      offer(left);
    }
    out.ids.erase(std::remove(out.ids.begin() + first, out.ids.end(), kNoToken), out.ids.end());
  }

  std::string prefix_, suffix_;
  bool has_unknown_, fuse_unknown_, ignore_merges_;
  std::array<TokenId, kByteCharactersEnd> low_characters_;
  std::vector<Merge> merges_;  // A hash table, by the top bits of a product.
  int shift_ = 0;
};

}  // namespace

std::unique_ptr<WordModel> read_bpe(Json model) { return std::make_unique<Bpe>(model); }

}  // namespace npurt::text
