// Tokens and their ids, each found from the other.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/tokenizer.h"

namespace npurt::text {

inline constexpr TokenId kNoToken = -1;

// An id from the file, where it is below the limit.
TokenId checked_id(size_t id);

class Vocabulary {
 public:
  struct Entry {
    uint32_t offset, size;
    TokenId id;
  };

  // It has room for this many calls of add().
  explicit Vocabulary(size_t capacity);
  // A token that is there already takes the new id.
  void add(std::string_view token, TokenId id);

  TokenId find(std::string_view token) const { return entries_[slots_[slot(token)]].id; }
  bool has(TokenId id) const { return id >= 0 && static_cast<size_t>(id) < by_id_.size() && by_id_[id] != 0; }
  std::string_view token(TokenId id) const {
    return has(id) ? text(entries_[by_id_[id]]) : std::string_view();
  }
  // The highest id and one.
  size_t id_end() const { return by_id_.size(); }

  std::span<const Entry> entries() const { return std::span(entries_).subspan(1); }
  std::string_view text(const Entry& entry) const { return {text_.data() + entry.offset, entry.size}; }

 private:
  size_t slot(std::string_view token) const;

  std::string text_;
  std::vector<Entry> entries_;  // The first stands for no token.
  std::vector<uint32_t> slots_, by_id_;
};

}  // namespace npurt::text
