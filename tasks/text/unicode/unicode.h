// UTF-8, and the properties of characters as `tokenizers` sees them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"

namespace npurt::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// What some bytes start with. Where that is not a character, `size` counts the bytes that one U+FFFD stands
// for.
struct Utf8Start {
  enum { kCharacter, kIncomplete, kInvalid } kind;
  size_t size;
};
Utf8Start scan_utf8(std::string_view bytes);
// The bytes before the first that is no part of a character.
size_t valid_utf8_size(std::string_view bytes);
void require_utf8(std::string_view bytes, std::string_view what, ErrorCode code = kInvalid);

// The rest of this file takes valid UTF-8.

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Reads the character at `at`, and steps over it.
inline char32_t next_char(std::string_view text, size_t& at) {
  const unsigned char lead = text[at++];
  if (lead < 0x80) return lead;
  const int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t code = lead & (0x3F >> more);
  for (int i = 0; i < more; ++i) code = code << 6 | (text[at++] & 0x3F);
  return code;
}

// Reads the character before `at`, and steps back over it.
inline char32_t previous_char(std::string_view text, size_t& at) {
  while (is_continuation(text[--at])) continue;
  size_t start = at;
  return next_char(text, start);
}

// The end of the run of characters after `at` that pass the test, and the start of the run before it.
template <typename Test>
size_t skip_forward(std::string_view text, size_t at, const Test& test) {
  for (size_t next = at; at < text.size() && test(next_char(text, next));) at = next;
  return at;
}
template <typename Test>
size_t skip_backward(std::string_view text, size_t at, const Test& test) {
  for (size_t next = at; at > 0 && test(previous_char(text, next));) at = next;
  return at;
}

size_t count_chars(std::string_view text);
// The start of a name from a file, short enough for a message.
std::string excerpt(std::string_view text, size_t longest = 200);

// One character's bytes.
class Utf8 {
 public:
  explicit Utf8(char32_t code);
  operator std::string_view() const { return {bytes_, size_}; }

 private:
  char bytes_[4];
  unsigned char size_;
};

// Unicode's White_Space.
inline bool is_space(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}
// As BERT has them: punctuation includes all of ASCII's symbols, and control characters exclude tabs and line
// ends.
bool is_punctuation(char32_t c);
bool is_control(char32_t c);
bool is_nonspacing_mark(char32_t c);
bool is_combining_mark(char32_t c);
bool is_number(char32_t c);
// U+0130 alone needs two characters, so this appends.
void append_lowercase(char32_t c, std::string& out);

}  // namespace npurt::text
