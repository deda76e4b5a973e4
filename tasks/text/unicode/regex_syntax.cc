#include "tasks/text/unicode/regex_syntax.h"

#include <vector>

#include "base/error.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// PCRE2's \w lacks the marks, and its \s has U+180E.
constexpr std::string_view kWordClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";

class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view pattern) : pattern_(pattern) {}

  std::string translate() {
    std::vector<size_t> groups;  // Where each open one starts in out_.
    size_t atom = 0;             // Where the last thing that can be repeated starts.
    while (at_ < pattern_.size()) {
      const size_t start = out_.size();
      if (pattern_[at_] == '{' && interval(atom)) continue;
      if (take("\\")) {
        escape(false);
      } else if (take("[")) {
        character_class();
      } else if (take("(")) {
        groups.push_back(start);
        group_start();
      } else if (!groups.empty() && take(")")) {
        out_ += ')';
        atom = groups.back();
        groups.pop_back();
        continue;
      } else if (const char c = copy_char(); c == '*' || c == '+' || c == '?') {
        continue;
      }
      atom = start;
    }
    return out_;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorCode::kUnsupported, "tokenizer.json: {} is not supported, in the pattern {}", what,
         excerpt(pattern_));
  }

  bool take(std::string_view text) {
    if (!pattern_.substr(at_).starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  // Returns its first byte.
  char copy_char() {
    if (at_ == pattern_.size()) refuse("an unfinished class or escape");
    const size_t start = at_;
    next_char(pattern_, at_);
    out_ += pattern_.substr(start, at_ - start);
    return pattern_[start];
  }

  std::string_view take_braced() {
    const size_t end = pattern_.find('}', at_);
    if (!take("{") || end == pattern_.npos) refuse("an escape without its braces");
    const std::string_view inside = pattern_.substr(at_, end - at_);
    at_ = end + 1;
    return inside;
  }

  void group_start() {
    out_ += '(';
    for (std::string_view kind : {"?:", "?=", "?!", "?<=", "?<!", "?>", "?i:", "?-i:"}) {
      if (take(kind)) return void(out_ += kind);
    }
    // Anywhere else it would also gather the alternatives after it into one group.
    if (at_ == 1 && take("?i)")) return void(out_ += "?i)");
    if (take("?") || take("*")) refuse("this kind of group");
  }

  // In Oniguruma {,3} is an interval, x{1,3}+ means (x{1,3})+, and x{3}? means (x{3})?.
  bool interval(size_t atom) {
    const size_t end = pattern_.find_first_not_of("0123456789,", at_ + 1);
    if (end == pattern_.npos || pattern_[end] != '}') return false;
    const std::string_view bounds = pattern_.substr(at_ + 1, end - at_ - 1);
    if (bounds.empty() || bounds == ",") return false;
    out_ += fmt::format("{{{}{}}}", bounds[0] == ',' ? "0" : "", bounds);
    at_ = end + 1;
    const std::string_view next = pattern_.substr(at_, 1);
    if (next == "+" || (next == "?" && bounds.find(',') == bounds.npos)) {
      out_.insert(atom, "(?:");
      out_ += ')';
    }
    return true;
  }

  // A class within a class adds its members.
  void character_class() {
    out_ += take("^") ? "[^" : "[";
    if (take("]")) out_ += "\\]";
    for (int depth = 1; depth > 0;) {
      if (take("[:")) refuse("a POSIX class");
      if (take("&&") || take("[^")) refuse("an intersection or difference of classes");
      if (take("[-")) {
        ++depth;
        out_ += "\\-";
      } else if (take("-]")) {
        --depth;
        out_ += "\\-";
      } else if (take("[")) {
        ++depth;
      } else if (take("]")) {
        --depth;
      } else if (take("\\")) {
        escape(true);
      } else {
        if (std::string_view(".:=^").find(pattern_.substr(at_, 1)) != pattern_.npos) out_ += '\\';
        copy_char();
      }
    }
    out_ += ']';
  }

  void escape(bool in_class) {
    const auto members = [&](std::string_view list, bool negated) {
      if (in_class && negated) refuse("\\W or \\H within a class");
      out_ += in_class ? std::string(list) : fmt::format("[{}{}]", negated ? "^" : "", list);
    };
    // Outside a class, Oniguruma also takes Latin-1's superscripts and fractions for word characters.
    const std::string word = std::string(kWordClass) + (in_class ? "" : R"(\xB2\xB3\xB9\xBC-\xBE)");
    out_ += '\\';
    const char letter = copy_char();
    const bool is_letter = (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
    if (letter >= '0' && letter <= '9') refuse("a back reference or an octal escape");
    if (!is_letter || std::string_view("dDtnrfaeAzZ").find(letter) != pattern_.npos) return;
    out_.resize(out_.size() - 2);
    if (letter == 's' || letter == 'S') {
      out_ += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (letter == 'w' || letter == 'W') {
      members(word, letter == 'W');
    } else if (letter == 'h' || letter == 'H') {
      members("0-9A-Fa-f", letter == 'H');
    } else if (letter == 'b' && !in_class) {
      out_ += fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", word);
    } else if (letter == 'v') {
      out_ += R"(\x0B)";
    } else if (letter == 'u' && at_ + 4 <= pattern_.size()) {
      out_ += fmt::format("\\x{{{}}}", pattern_.substr(at_, 4));
      at_ += 4;
      if (at_ < pattern_.size() && is_continuation(pattern_[at_])) refuse("\\u without four digits");
    } else if (letter == 'x') {
      // Without braces it is a byte, and so a character only in ASCII.
      if (pattern_.find_first_of("{01234567", at_) != at_) refuse("a byte beyond ASCII");
      out_ += "\\x";
      if (pattern_[at_] == '{') out_ += fmt::format("{{{}}}", take_braced());
    } else if (letter == 'p' || letter == 'P') {
      // A script's bare name would bring in the characters that it shares with other scripts.
      const std::string_view name = take_braced();
      const bool is_script = name.size() > 2 && name != "Alphabetic" && name != "White_Space";
      out_ += fmt::format("\\{}{{{}{}}}", letter, is_script ? "sc:" : "", name);
    } else {
      refuse(fmt::format("\\{}", letter));
    }
  }

  std::string_view pattern_;
  size_t at_ = 0;
  std::string out_;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern) {
  // The longest in a public tokenizer, which lists the letters of every script, has 1,000 bytes.
  constexpr size_t kLongest = 1 << 15;
  if (pattern.size() > kLongest)
    fail(ErrorCode::kUnsupported, "tokenizer.json: a pattern is longer than {} bytes", kLongest);
  return RegexTranslator(pattern).translate();
}

}  // namespace npurt::text
