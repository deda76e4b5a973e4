#include "tasks/text/chains/charsmap.h"

#include <utf8proc.h>

#include "base/error.h"
#include "tasks/text/unicode/pattern.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

[[noreturn]] void fail_charsmap() {
  fail(ErrorCode::kInvalidModel, "tokenizer.json: \"precompiled_charsmap\" is damaged");
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == kDigits.npos) fail_charsmap();
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

size_t grapheme_end(std::string_view text, size_t at) {
  utf8proc_int32_t state = 0;
  for (char32_t last = next_char(text, at); at < text.size();) {
    size_t after = at;
    const char32_t c = next_char(text, after);
    if (utf8proc_grapheme_break_stateful(last, c, &state)) break;
    last = c;
    at = after;
  }
  return at;
}

}  // namespace

Charsmap::Charsmap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  const auto word = [&](size_t at) {
    if (at + 4 > bytes.size()) fail_charsmap();
    uint32_t value = 0;
    for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(bytes[at + i]);
    return value;
  };
  for (size_t i = 1, count = word(0) / 4; i <= count; ++i) trie_.push_back(word(4 * i));
  strings_ = bytes.substr(4 + 4 * trie_.size());
  if (trie_.empty() || valid_utf8_size(strings_) != strings_.size()) fail_charsmap();
}

// That of the key's shortest prefix which has one.
std::optional<std::string_view> Charsmap::replacement(std::string_view key) const {
  const auto children = [](uint32_t unit) { return size_t{unit >> 10} << (unit & 0x200 ? 8 : 0); };
  size_t at = children(trie_[0]);
  for (const unsigned char byte : key) {
    at ^= byte;
    if (byte == 0 || at >= trie_.size() || (trie_[at] & 0x800000FF) != byte) break;
    const bool has_value = trie_[at] & 0x100;
    at ^= children(trie_[at]);
    if (!has_value) continue;
    const size_t offset = at < trie_.size() ? trie_[at] & 0x7FFFFFFF : strings_.size();
    if (offset >= strings_.size() || is_continuation(strings_[offset])) fail_charsmap();
    return strings_.c_str() + offset;
  }
  return std::nullopt;
}

// `tokenizers` looks up a grapheme of up to five bytes as a whole, and otherwise each of its characters.
MarkedText Charsmap::apply(const MarkedText& text, size_t limit) const {
  const std::string_view all = text.str();
  MarkedText out;
  for (size_t at = 0; at < all.size();) {
    const size_t end = grapheme_end(all, at);
    if (const auto whole = end - at < 6 ? replacement(all.substr(at, end - at)) : std::nullopt) {
      out.append(*whole, text.marks(at, end));
      at = end;
    }
    for (size_t start = at; at < end && out.size() <= limit; start = at) {
      next_char(all, at);
      const std::string_view one = all.substr(start, at - start);
      out.append(replacement(one).value_or(one), text.marks(start));
    }
    check_growth(out.size(), limit);
  }
  // It also forgets that characters were removed from the start.
  if (!out.empty()) out.mark(0, text.marks(0));
  return out;
}

}  // namespace npurt::text
