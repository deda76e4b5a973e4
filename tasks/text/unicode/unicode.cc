#include "tasks/text/unicode/unicode.h"

#include <utf8proc.h>

#include <algorithm>

#include "tasks/text/unicode/unicode_versions.h"

namespace npurt::text {

// Follows the Unicode Standard's table 3-7, of well-formed byte sequences.
Utf8Start scan_utf8(std::string_view bytes) {
  const unsigned char lead = bytes[0];
  if (lead < 0x80) return {Utf8Start::kCharacter, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Start::kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {Utf8Start::kIncomplete, i};
    const unsigned char byte = bytes[i];
    if (byte < low || byte > high) return {Utf8Start::kInvalid, i};
  }
  return {Utf8Start::kCharacter, size};
}

size_t valid_utf8_size(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    if (static_cast<unsigned char>(bytes[at]) < 0x80) {
      ++at;
      continue;
    }
    const Utf8Start start = scan_utf8(bytes.substr(at));
    if (start.kind != Utf8Start::kCharacter) break;
    at += start.size;
  }
  return at;
}

void require_utf8(std::string_view bytes, std::string_view what, ErrorCode code) {
  const size_t at = valid_utf8_size(bytes);
  if (at == bytes.size()) return;
  fail(code, "{} is not valid UTF-8: it has the byte 0x{:02X} at offset {}", what,
       static_cast<unsigned char>(bytes[at]), at);
}

size_t count_chars(std::string_view text) {
  return text.size() -
         std::count_if(text.begin(), text.end(), [](char byte) { return is_continuation(byte); });
}

std::string excerpt(std::string_view text, size_t longest) {
  if (text.size() <= longest) return std::string(text);
  return std::string(text.substr(0, valid_utf8_size(text.substr(0, longest)))) + "...";
}

Utf8::Utf8(char32_t code) : size_(utf8proc_encode_char(code, reinterpret_cast<utf8proc_uint8_t*>(bytes_))) {}

bool is_punctuation(char32_t c) {
  if (c < 0x80)
    return (c >= '!' && c <= '/') || (c >= ':' && c <= '@') || (c >= '[' && c <= '`') ||
           (c >= '{' && c <= '~');
  const utf8proc_category_t category = bert_category(c);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool is_control(char32_t c) {
  if (c < 0x80) return (c < ' ' && c != '\t' && c != '\n' && c != '\r') || c == 0x7F;
  const utf8proc_category_t category = bert_category(c);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_nonspacing_mark(char32_t c) { return c >= 0x300 && bert_category(c) == UTF8PROC_CATEGORY_MN; }

bool is_combining_mark(char32_t c) {
  if (c < 0x300) return false;
  const utf8proc_category_t category = normalizer_category(c);
  return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

bool is_number(char32_t c) {
  if (c < 0x80) return c >= '0' && c <= '9';
  const utf8proc_category_t category = digits_category(c);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

void append_lowercase(char32_t c, std::string& out) {
  if (c < 0x80) {
    out += static_cast<char>(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
  } else if (c == 0x130) {
    out += "i\u0307";
  } else {
    out += Utf8(simple_lowercase(c));
  }
}

}  // namespace npurt::text
