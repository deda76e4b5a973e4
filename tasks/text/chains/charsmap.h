// The normalizer "Precompiled": SentencePiece's table of replacements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/marked_text.h"

namespace npurt::text {

class Charsmap {
 public:
  explicit Charsmap(std::string_view base64);
  // Fails where the result would be longer than `limit`.
  MarkedText apply(const MarkedText& text, size_t limit) const;

 private:
  std::optional<std::string_view> replacement(std::string_view key) const;

  std::vector<uint32_t>
      trie_;             // A double array in the format of Darts-clone. Its values are offsets in strings_.
  std::string strings_;  // Each ends at a zero byte.
};

}  // namespace npurt::text
