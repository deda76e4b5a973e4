#include "tasks/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

#include "tasks/text/jinja/print.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// At worst a search compares the part at every byte.
void spend_on_search(size_t text_size, size_t part_size) {
  spend(1 + text_size / 32 * (1 + part_size / 128));
}

bool is_cased(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// ß and the ligatures become several letters, which are those that they fold to.
void append_uppercase(char32_t c, bool title, std::string& out) {
  utf8proc_int32_t folded[3];
  const bool is_lowercase = utf8proc_category(c) == UTF8PROC_CATEGORY_LL;
  utf8proc_ssize_t count =
      is_lowercase ? utf8proc_decompose_char(c, folded, 3, UTF8PROC_CASEFOLD, nullptr) : 0;
  if (count < 2 || count > 3) folded[0] = c, count = 1;
  for (int i = 0; i < count; ++i) {
    out += Utf8(!title ? utf8proc_toupper(folded[i]) : i == 0 ? utf8proc_totitle(folded[i]) : folded[i]);
  }
}

}  // namespace

bool is_python_space(char32_t c) { return is_space(c) || (c >= 0x1C && c <= 0x1F); }

size_t offset_of_char(std::string_view text, size_t index) {
  size_t at = 0;
  for (; index > 0 && at < text.size(); --index) next_char(text, at);
  spend(at / 32);
  return at;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  // In stretches, so that the budget can stop a slow search and a short one costs little.
  constexpr size_t kStretch = 256;
  for (; from + part.size() <= text.size(); from += kStretch) {
    spend_on_search(kStretch, part.size());
    const size_t at = text.substr(0, from + kStretch + part.size()).find(part, from);
    if (at != kNowhere) return at;
  }
  return kNowhere;
}

size_t find_last_text(std::string_view text, std::string_view part) {
  if (part.size() > text.size()) return kNowhere;
  for (size_t at = text.size() - part.size() + 1; at-- > 0;) {
    if (at % 32 == 0 || part.size() > 128) spend_on_search(32, part.size());
    if (text.substr(at, part.size()) == part) return at;
  }
  return kNowhere;
}

Value strip(const MarkedText& text, const Value& characters, bool left, bool right) {
  const auto unwanted = [&](char32_t c) {
    if (characters.is(Kind::kNone)) return is_python_space(c);
    return find_text(characters.str(), Utf8(c), 0) != kNowhere;
  };
  const size_t end = right ? skip_backward(text.str(), text.size(), unwanted) : text.size();
  const size_t begin = left && end > 0 ? skip_forward(text.str(), 0, unwanted) : 0;
  spend_on_scan(text.size() - (end - begin));
  return Value::of_text(text.slice(begin, end));
}

Values split(const MarkedText& text, const Value& separator, int64_t limit, bool from_right) {
  const std::string_view all = text.str();
  const bool at_spaces = separator.is(Kind::kNone);
  const std::string_view mark = at_spaces ? std::string_view() : separator.str();
  if (!at_spaces && mark.empty()) fail_template("split has an empty separator");
  if (at_spaces) spend_on_scan(all.size());
  const auto in_word = [](char32_t c) { return !is_python_space(c); };
  Values parts;
  size_t begin = 0, end = all.size();
  for (uint64_t left = limit;; --left) {
    if (at_spaces && from_right) end = skip_backward(all, end, is_python_space);
    if (at_spaces && !from_right) begin = skip_forward(all, begin, is_python_space);
    if (left == 0 || begin == end) break;
    if (from_right) {
      const size_t at =
          at_spaces ? skip_backward(all, end, in_word) : find_last_text(all.substr(0, end), mark);
      if (at == kNowhere) break;
      parts.push_back(Value::of_text(text.slice(at + mark.size(), end)));
      end = at;
    } else {
      const size_t at = at_spaces ? skip_forward(all, begin, in_word) : find_text(all, mark, begin);
      if (at == kNowhere) break;
      parts.push_back(Value::of_text(text.slice(begin, at)));
      begin = at + mark.size();
    }
  }
  if (!at_spaces || begin < end) parts.push_back(Value::of_text(text.slice(begin, end)));
  if (from_right) std::reverse(parts.begin(), parts.end());
  return parts;
}

Values split_lines(const MarkedText& text, bool keep_ends) {
  const auto in_line = [](char32_t c) {
    return !((c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029);
  };
  const std::string_view all = text.str();
  spend_on_scan(all.size());
  Values lines;
  for (size_t at = 0, start = 0; at < all.size(); start = at) {
    const size_t end = at = skip_forward(all, at, in_line);
    if (at < all.size() && next_char(all, at) == '\r' && all.substr(at).starts_with('\n')) ++at;
    lines.push_back(Value::of_text(text.slice(start, keep_ends ? at : end)));
  }
  return lines;
}

Value replace(const MarkedText& text, std::string_view old_part, const MarkedText& new_part, int64_t limit) {
  TextBuilder out;
  size_t done = 0, from = 0;
  for (uint64_t left = limit; left > 0; --left) {
    const size_t at = find_text(text.str(), old_part, from);
    if (at == kNowhere) break;
    out.add(text, done, at).add(new_part);
    done = from = at + old_part.size();
    if (from == text.size()) break;
    if (old_part.empty()) next_char(text.str(), from);
  }
  return out.add(text, done).value();
}

Value join(const Values& items, const MarkedText& separator) {
  TextBuilder out;
  for (const Value& item : items) {
    if (&item != items.data()) out.add(separator);
    print(item, out);
  }
  return out.value();
}

Value change_case(const MarkedText& text, Case to) {
  const std::string_view all = text.str();
  spend(all.size() / 2);
  MarkedText out;
  char32_t previous = ' ';
  for (size_t at = 0, start = 0; at < all.size(); start = at) {
    const char32_t c = next_char(all, at);
    const bool after_break =
        is_python_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere;
    const bool title =
        (to == Case::kCapitalized && start == 0) || (to == Case::kPythonTitle && !is_cased(previous));
    std::string changed;
    if (title || to == Case::kUpper || (to == Case::kJinjaTitle && after_break)) {
      append_uppercase(c, title, changed);
    } else if (size_t next = at;
               c == U'Σ' && is_cased(previous) && (at == all.size() || !is_cased(next_char(all, next)))) {
      changed = "ς";
    } else {
      append_lowercase(c, changed);
    }
    out.append(changed, text.marks(start));
    previous = c;
  }
  return Value::of_text(std::move(out));
}

}  // namespace npurt::text::jinja
