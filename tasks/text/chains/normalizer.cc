#include "tasks/text/chains/normalizer.h"

#include <utility>

#include "tasks/text/byte_level.h"
#include "tasks/text/chains/charsmap.h"
#include "tasks/text/chains/steps.h"
#include "tasks/text/unicode/normal_form.h"
#include "tasks/text/unicode/pattern.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// Appends what a character becomes, given its code and its bytes.
using CharacterRule = void (*)(char32_t c, std::string_view bytes, std::string& out);

auto for_each_character(CharacterRule rule) {
  return [rule](const MarkedText& text, size_t) {
    const std::string_view all = text.str();
    MarkedText out;
    std::string run;  // What the characters since the marks last changed became.
    for (size_t at = 0, start = 0; at < all.size(); start = at) {
      const char32_t c = next_char(all, at);
      rule(c, all.substr(start, at - start), run);
      if (at < all.size() && text.marks(at) == text.marks(start)) continue;
      out.append(run, text.marks(start));
      run.clear();
    }
    return out;
  };
}

auto in_normal_form(NormalForm form) {
  return [form](MarkedText text, size_t) { return to_normal_form(std::move(text), form); };
}

void lowercase(char32_t c, std::string_view, std::string& out) { append_lowercase(c, out); }

void spell_bytes(char32_t, std::string_view bytes, std::string& out) { append_byte_characters(bytes, out); }

template <bool (*unwanted)(char32_t)>
void drop(char32_t c, std::string_view bytes, std::string& out) {
  if (!unwanted(c)) out += bytes;
}

void clean_for_bert(char32_t c, std::string_view bytes, std::string& out) {
  if (c != 0xFFFD && !is_control(c)) out += is_space(c) ? " " : bytes;
}

void set_ideographs_apart(char32_t c, std::string_view bytes, std::string& out) {
  // Where extension E starts at U+2B820, `tokenizers` has U+2B920.
  const bool ideograph =
      c >= 0x3400 && (c <= 0x4DBF || (c >= 0x4E00 && c <= 0x9FFF) || (c >= 0xF900 && c <= 0xFAFF) ||
                      (c >= 0x20000 && c <= 0x2A6DF) || (c >= 0x2A700 && c <= 0x2B81F) ||
                      (c >= 0x2B920 && c <= 0x2CEAF) || (c >= 0x2F800 && c <= 0x2FA1F));
  if (ideograph) out += ' ';
  out += bytes;
  if (ideograph) out += ' ';
}

void clean_for_nmt(char32_t c, std::string_view bytes, std::string& out) {
  const bool space = c == '\t' || c == '\n' || c == '\f' || c == '\r' || c == 0x1680 ||
                     (c >= 0x200B && c <= 0x200F) || c == 0x2028 || c == 0x2029 || c == 0x2581 ||
                     c == 0xFEFF || c == 0xFFFD;
  const bool control = (c > 0 && c < ' ') || c == 0x7F || c == 0x8F || c == 0x9F;
  out += space ? " " : control ? "" : bytes;
}

}  // namespace

Normalizer::Normalizer(Json chain) {
  for (Json step : read_steps(chain, "normalizers")) add(step);
}

void Normalizer::add(Json step) {
  static constexpr std::pair<std::string_view, CharacterRule> kRules[] = {
      {"Lowercase", lowercase},
      {"StripAccents", drop<is_combining_mark>},
      {"Nmt", clean_for_nmt},
      {"ByteLevel", spell_bytes}};
  const std::string_view type = step["type"].string();
  for (const auto& [name, rule] : kRules) {
    if (type != name) continue;
    step.allow_only({"type"});
    return steps_.push_back(for_each_character(rule));
  }
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    step.allow_only({"type"});
    steps_.push_back(in_normal_form({.composed = type.back() == 'C', .compatibility = type[2] == 'K'}));
  } else if (type == "BertNormalizer") {
    add_bert(step);
  } else if (type == "Replace") {
    step.allow_only({"type", "pattern", "content"});
    steps_.push_back(
        [pattern = Pattern::read(step["pattern"]), content = std::string(step["content"].string())](
            const MarkedText& text, size_t limit) { return pattern.replace(text, content, limit); });
  } else if (type == "Prepend") {
    step.allow_only({"type", "prepend"});
    steps_.push_back([prefix = std::string(step["prepend"].string())](const MarkedText& text, size_t) {
      MarkedText out(prefix, text.marks(0) & kFromStart);
      out.append(text);
      return out;
    });
  } else if (type == "Strip") {
    step.allow_only({"type", "strip_left", "strip_right"});
    steps_.push_back([left = step["strip_left"].boolean(), right = step["strip_right"].boolean()](
                         const MarkedText& text, size_t) {
      const size_t end = right ? skip_backward(text.str(), text.size(), is_space) : text.size();
      return text.slice(left && end > 0 ? skip_forward(text.str(), 0, is_space) : 0, end);
    });
  } else if (type == "Precompiled") {
    step.allow_only({"type", "precompiled_charsmap"});
    steps_.push_back([map = Charsmap(step["precompiled_charsmap"].string())](
                         const MarkedText& text, size_t limit) { return map.apply(text, limit); });
  } else {
    refuse_name("normalizer", type);
  }
}

void Normalizer::add_bert(Json step) {
  step.allow_only({"type", "clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  const bool lower = step["lowercase"].boolean();
  if (step["clean_text"].boolean()) steps_.push_back(for_each_character(clean_for_bert));
  if (step["handle_chinese_chars"].boolean()) steps_.push_back(for_each_character(set_ideographs_apart));
  if (step["strip_accents"].boolean_or(lower)) {
    steps_.push_back(in_normal_form({}));
    steps_.push_back(for_each_character(drop<is_nonspacing_mark>));
  }
  if (lower) steps_.push_back(for_each_character(lowercase));
}

MarkedText Normalizer::apply(MarkedText text, bool lowercase_first) const {
  const size_t limit = growth_limit(text.size());
  if (lowercase_first) text = for_each_character(lowercase)(text, limit);
  for (const auto& step : steps_) {
    if (text.empty()) break;
    text = step(std::move(text), limit);
    check_growth(text.size(), limit);
  }
  return text;
}

}  // namespace npurt::text
