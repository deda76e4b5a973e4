#include "tasks/text/models/vocabulary.h"

#include <bit>
#include <functional>

#include "base/error.h"

namespace npurt::text {

TokenId checked_id(size_t id) {
  // Tables are indexed by id. The largest public vocabularies have half a million tokens.
  constexpr size_t kIdLimit = 1 << 22;
  if (id >= kIdLimit)
    fail(ErrorCode::kUnsupported, "tokenizer.json: the id {} is not below {}", id, kIdLimit);
  return static_cast<TokenId>(id);
}

Vocabulary::Vocabulary(size_t capacity)
    : entries_{{0, 0, kNoToken}}, slots_(std::bit_ceil(2 * capacity + 1)) {
  entries_.reserve(capacity + 1);
}

size_t Vocabulary::slot(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t at = std::hash<std::string_view>()(token) & mask;
  while (slots_[at] != 0 && text(entries_[slots_[at]]) != token) at = (at + 1) & mask;
  return at;
}

void Vocabulary::add(std::string_view token, TokenId id) {
  uint32_t& index = slots_[slot(token)];
  if (index == 0) {
    index = entries_.size();
    entries_.push_back({static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(token.size())});
    text_ += token;
  }
  entries_[index].id = id;
  if (static_cast<size_t>(id) >= by_id_.size()) by_id_.resize(id + 1);
  by_id_[id] = index;
}

}  // namespace npurt::text
