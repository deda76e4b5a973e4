// utf8proc's functions over whole strings would lose the marks, and take quadratic time to order a long run
// of accents. So only single characters and pairs are given to it.
#include "tasks/text/unicode/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "tasks/text/unicode/unicode.h"
#include "tasks/text/unicode/unicode_versions.h"

namespace npurt::text {
namespace {

struct Decomposed {
  char32_t code;
  uint8_t combining_class;
  Marks marks;
};

void decompose(char32_t code, Marks marks, bool compatibility, std::vector<Decomposed>& out) {
  if (code < 0xA0 || is_new_to_normalizer(code)) return out.push_back({code, 0, marks});
  utf8proc_int32_t parts[18];  // U+FDFA has the most.
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const utf8proc_ssize_t count = utf8proc_decompose_char(code, parts, std::ssize(parts), options, nullptr);
  for (utf8proc_ssize_t i = 0; i < std::min(count, std::ssize(parts)); ++i) {
    const auto combining_class = static_cast<uint8_t>(utf8proc_get_property(parts[i])->combining_class);
    out.push_back({static_cast<char32_t>(parts[i]), combining_class, marks});
  }
}

void order_accents(std::vector<Decomposed>& chars) {
  const auto is_starter = [](const Decomposed& c) { return c.combining_class == 0; };
  for (auto run = chars.begin(); (run = std::find_if_not(run, chars.end(), is_starter)) != chars.end();) {
    const auto end = std::find_if(run, chars.end(), is_starter);
    if (end - run > 1) {
      std::stable_sort(run, end,
                       [](const auto& a, const auto& b) { return a.combining_class < b.combining_class; });
    }
    run = end;
  }
}

// Zero where the two have no composite.
char32_t composite(char32_t starter, char32_t next) {
  // Some releases of utf8proc take U+11A7 for the last letter of a Hangul syllable, and drop it.
  if (next < 0x300 || next == 0x11A7) return 0;
  utf8proc_int32_t pair[] = {static_cast<utf8proc_int32_t>(starter), static_cast<utf8proc_int32_t>(next)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  return utf8proc_normalize_utf32(pair, 2, options) == 1 && !is_new_to_normalizer(pair[0]) ? pair[0] : 0;
}

void compose(std::vector<Decomposed>& chars) {
  size_t size = 0;
  Decomposed* starter = nullptr;
  for (const Decomposed c : chars) {
    if (starter && (starter == &chars[size - 1] || chars[size - 1].combining_class < c.combining_class)) {
      if (const char32_t both = composite(starter->code, c.code)) {
        starter->code = both;
        starter->marks |= c.marks;
        continue;
      }
    }
    if (c.combining_class == 0) starter = &chars[size];
    chars[size++] = c;
  }
  chars.resize(size);
}

}  // namespace

MarkedText to_normal_form(MarkedText text, NormalForm form) {
  if (skip_forward(text.str(), 0, [](char32_t c) { return c < 0xA0; }) == text.size()) return text;
  std::vector<Decomposed> chars;
  for (size_t at = 0; at < text.size();) {
    const Marks marks = text.marks(at);
    decompose(next_char(text.str(), at), marks, form.compatibility, chars);
  }
  order_accents(chars);
  if (form.composed) compose(chars);
  MarkedText out;
  for (const Decomposed& c : chars) out.append(Utf8(c.code), c.marks);
  return out;
}

}  // namespace npurt::text
