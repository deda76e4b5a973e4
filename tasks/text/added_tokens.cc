#include "tasks/text/added_tokens.h"

#include <algorithm>

#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// Some files add runs of white space, single characters or plain words. Those are ordinary text, even where a
// template has them.
bool looks_like_marker(std::string_view content) {
  const auto is_ordinary = [](char32_t c) {
    return is_space(c) || c == U'\u2581' || (c < 0x80 && !is_punctuation(c));
  };
  return count_chars(content) > 1 && skip_forward(content, 0, is_ordinary) < content.size();
}

}  // namespace

AddedTokens::AddedTokens(Json list, Json further, const Vocabulary& model, const Normalizer& normalizer)
    : contents_(list.elements().size + further.members().size), special_(model.id_end()) {
  // `tokenizers` passes over the ids that the list states, and numbers new tokens after the model's.
  size_t next_id = model.entries().size();
  const auto add = [&](Json entry) {
    entry.allow_only({"__type", "id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    const std::string_view content = entry["content"].string();
    if (content.empty()) return kNoToken;
    TokenId id = contents_.find(content);
    if (id == kNoToken) id = model.find(content);
    if (id == kNoToken) id = checked_id(next_id++);
    contents_.add(content, id);
    special_.resize(std::max<size_t>(special_.size(), id + 1));
    const bool special = entry["special"].boolean_or(false);
    if (special) special_[id] = true;
    const bool normalized = entry["normalized"].boolean_or(!special);
    tokens_[id] = {.text = normalized ? normalizer.apply(MarkedText(content)).str() : std::string(content),
                   .normalized = normalized,
                   .single_word = entry["single_word"].boolean_or(false),
                   .lstrip = entry["lstrip"].boolean_or(false),
                   .rstrip = entry["rstrip"].boolean_or(false)};
    if (tokens_[id].single_word && !word_character_) word_character_ = Pattern::regex(R"([\w\u200C\u200D])");
    return id;
  };
  for (Json entry : list.elements()) add(entry);
  for (Json entry : further.members()) {
    const bool is_new = contents_.find(entry["content"].string()) == kNoToken;
    if (const TokenId id = add(entry); is_new && id != kNoToken && std::to_string(id) != entry.key()) {
      fail(ErrorCode::kInvalidModel,
           "tokenizer_config.json gives '{}' the id {}, but by tokenizer.json it has {}",
           entry["content"].string(), entry.key(), id);
    }
  }
  for (const bool normalized : {false, true}) {
    Vocabulary sought(contents_.entries().size());
    for (const Vocabulary::Entry& entry : contents_.entries()) {
      const AddedToken& token = tokens_[entry.id];
      if (token.normalized == normalized) sought.add(token.text, entry.id);
    }
    tries_[normalized] = Trie(sought);
  }
  Vocabulary markers(contents_.entries().size());
  for (const Vocabulary::Entry& entry : contents_.entries()) {
    const std::string_view content = contents_.text(entry);
    if (!special_[entry.id] && looks_like_marker(content)) markers.add(content, entry.id);
  }
  markers_ = Trie(markers);
}

std::vector<bool> AddedTokens::control_tokens(std::string_view template_text) const {
  std::vector<bool> control = special_;
  for (size_t at = 0; at < template_text.size() && !markers_.empty(); ++at)
    markers_.find_prefixes(template_text.substr(at), [&](size_t, TokenId id) { control[id] = true; });
  return control;
}

const AddedToken* AddedTokens::find(TokenId id) const {
  return contents_.has(id) ? &tokens_.at(id) : nullptr;
}

bool AddedTokens::stands_alone(std::string_view text, size_t begin, size_t end) const {
  std::string neighbours;
  if (begin > 0) neighbours += Utf8(previous_char(text, begin));
  if (end < text.size()) neighbours += Utf8(next_char(text, end));
  bool alone = true;
  word_character_->find_all(neighbours, [&](size_t, size_t) { alone = false; });
  return alone;
}

void AddedTokens::split(const MarkedText& text, bool normalized, Encoding& out,
                        FunctionRef<void(size_t, size_t)> between) const {
  const std::string_view all = text.str();
  const Trie& trie = tries_[normalized];
  size_t done = 0;
  size_t spaces_end = 0;  // Tokens that are made of spaces do not each scan the rest of a long run.
  for (size_t at = 0; at < all.size() && !trie.empty();) {
    size_t begin = at, end = at;
    TokenId id = kNoToken;
    trie.find_prefixes(all.substr(at), [&](size_t size, TokenId found) {
      if (!out.allows(found) && text.marks(at, at + size) & (special_[found] ? kFromMessage : kFromOutside))
        return;
      id = found;
      end = at + size;
    });
    at = std::max(end, at + 1);
    if (id == kNoToken) continue;
    const AddedToken& token = tokens_.at(id);
    if (token.single_word && !stands_alone(all, begin, end)) continue;
    if (token.lstrip && begin > done) begin = done + skip_backward(all.substr(done), begin - done, is_space);
    if (token.rstrip) end = spaces_end = skip_forward(all, std::max(end, spaces_end), is_space);
    if (begin > done) between(done, begin);
    out.ids.push_back(id);
    done = end;
  }
  if (done < all.size()) between(done, all.size());
}

}  // namespace npurt::text
