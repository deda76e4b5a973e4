// What a tokenizer splits at or replaces: a string, a regular expression or a class of characters.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "tasks/text/json.h"
#include "tasks/text/marked_text.h"

namespace npurt::text {

class Pattern {
 public:
  static Pattern literal(std::string_view text);
  static Pattern regex(std::string_view oniguruma_pattern);
  // Each such character is a match of its own.
  static Pattern characters(bool (*test)(char32_t));
  // {"String": ...} or {"Regex": ...}
  static Pattern read(Json json);

  // Finds the matches from left to right. They do not overlap, and may be empty.
  void find_all(std::string_view text, FunctionRef<void(size_t begin, size_t end)> found) const;
  // Fails where the result would be longer than `limit`.
  MarkedText replace(const MarkedText& text, std::string_view content, size_t limit) const;

 private:
  class Regex;
  std::string literal_;
  std::shared_ptr<const Regex> regex_;
  bool (*test_)(char32_t) = nullptr;
};

// Steps that each lengthen a text could multiply it without bound. NFKC alone can make it 11 times as long.
inline size_t growth_limit(size_t size) { return 32 * size + 1024; }
void check_growth(size_t size, size_t limit);

}  // namespace npurt::text
