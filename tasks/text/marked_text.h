// UTF-8 text whose bytes remember where they came from, through a chat template and a normalizer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace npurt::text {

using Marks = uint8_t;
inline constexpr Marks kFromMessage = 1;  // It may not become part of a special token.
inline constexpr Marks kFromStart = 2;    // It stems from the first character that the tokenizer was given.
// The model did not write it, so it may not become part of a chat template's markers either.
inline constexpr Marks kFromOutside = 4;

class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view text, Marks marks = 0) : text_(text), marks_(text.size(), marks) {}

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  Marks marks(size_t at) const { return marks_[at]; }
  // The marks that any byte of the range has.
  Marks marks(size_t begin, size_t end) const {
    Marks all = 0;
    for (size_t at = begin; at < end; ++at) all |= marks_[at];
    return all;
  }
  Marks marks() const { return marks(0, size()); }
  void mark(size_t at, Marks marks) { marks_[at] |= marks; }

  void append(std::string_view text, Marks marks = 0) {
    text_ += text;
    marks_.append(text.size(), marks);
  }
  void append(const MarkedText& other, size_t begin = 0, size_t end = std::string::npos) {
    text_.append(other.text_, begin, end - begin);
    marks_.append(other.marks_, begin, end - begin);
  }
  MarkedText slice(size_t begin, size_t end) const {
    MarkedText part;
    part.append(*this, begin, end);
    return part;
  }

 private:
  std::string text_;
  std::string marks_;  // One for each byte.
};

}  // namespace npurt::text
