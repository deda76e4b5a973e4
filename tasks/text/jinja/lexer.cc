#include "tasks/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "tasks/text/jinja/strings.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

// Jinja reads every line end as \n, and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string out;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") out += source[at] == '\r' ? '\n' : source[at];
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

bool is_decimal(char32_t c) { return c >= '0' && c <= '9'; }
bool is_in_name(char32_t c) {
  return is_decimal(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      size_t open = at_;
      while ((open = source_.find('{', open)) != source_.npos && !is_one_of(open + 1, "{%#")) ++open;
      text_up_to(std::min(open, source_.size()));
      if (open == source_.npos) break;
      const char kind = source_[open + 1];
      if (kind == '#') {
        comment();
      } else if (const size_t body = end_of_bare_tag(open, "raw"); body != 0) {
        raw(body);
      } else {
        tag(kind == '%');
      }
    }
    add(Token::Kind::kEnd, "the end");
    return std::move(tokens_);
  }

 private:
  bool is_one_of(size_t at, std::string_view bytes) const {
    return at < source_.size() && bytes.find(source_[at]) != bytes.npos;
  }
  size_t after_spaces(size_t at) const { return skip_forward(source_, at, is_python_space); }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void move_to(size_t to) {
    line_ += std::count(source_.begin() + at_, source_.begin() + to, '\n');
    at_ = to;
  }

  bool take(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    move_to(at_ + text.size());
    return true;
  }

  // Gives the text before the tag that opens there, and steps into the tag.
  void text_up_to(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    const bool has_sign = is_one_of(open + 2, "+-");
    const size_t spaces = skip_backward(text, text.size(), is_python_space);
    if (has_sign && source_[open + 2] == '-') {
      text = text.substr(0, spaces);
    } else if (!has_sign && is_one_of(open + 1, "%#")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && spaces <= line_start) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Token::Kind::kText, text);
    move_to(std::min(open + 2 + has_sign, source_.size()));
  }

  // Steps over the end of a tag if it is here, and over the white space that it swallows.
  bool take_end(std::string_view end) {
    const bool is_block = end != "}}";
    const size_t sign = is_one_of(at_, is_block ? "+-" : "-");
    if (!source_.substr(at_ + sign).starts_with(end)) return false;
    const bool swallows = source_[at_] == '-';
    move_to(swallows ? after_spaces(at_ + 3) : at_ + sign + 2);
    if (is_block && !sign) take("\n");
    return true;
  }

  void comment() {
    const size_t end = source_.find("#}", at_);
    if (end == source_.npos) fail_template("a comment is not closed");
    move_to(end > at_ && is_one_of(end - 1, "+-") ? end - 1 : end);
    take_end("#}");
  }

  // Where {% name %} has its end, or zero if another tag opens there.
  size_t end_of_bare_tag(size_t open, std::string_view name) const {
    const size_t start = after_spaces(open + 2 + is_one_of(open + 2, "+-"));
    if (source_[open + 1] != '%' || !source_.substr(start).starts_with(name)) return 0;
    const size_t end = after_spaces(start + name.size());
    return source_.substr(end + is_one_of(end, "+-")).starts_with("%}") ? end : 0;
  }

  void raw(size_t end) {
    move_to(end);
    if (!take("%}")) take_end("%}");
    size_t open = at_;
    while ((open = source_.find("{%", open)) != source_.npos && (end = end_of_bare_tag(open, "endraw")) == 0)
      ++open;
    if (open == source_.npos) fail_template("raw has no endraw");
    text_up_to(open);
    move_to(end);
    take_end("%}");
  }

  void tag(bool is_block) {
    const std::string_view end = is_block ? "%}" : "}}";
    add(Token::Kind::kSymbol, is_block ? "{%" : "{{");
    for (int brackets = 0;;) {
      move_to(after_spaces(at_));
      if (at_ == source_.size()) fail_template("a tag has no {}", end);
      if (brackets <= 0 && take_end(end)) return add(Token::Kind::kSymbol, end);
      const size_t start = at_;
      if (is_one_of(at_, "'\"")) {
        string();
      } else if (is_decimal(source_[at_])) {
        number();
      } else if (is_in_name(source_[at_])) {
        at_ = skip_forward(source_, at_, is_in_name);
        add(Token::Kind::kName, source_.substr(start, at_ - start));
      } else {
        brackets += is_one_of(at_, "([{") - is_one_of(at_, ")]}");
        if (!(take("//") || take("**") || take("==") || take("!=") || take("<=") || take(">=")))
          next_char(source_, at_);
        add(Token::Kind::kSymbol, source_.substr(start, at_ - start));
      }
    }
  }

  void number() {
    const size_t start = at_;
    // Steps over digits that start there, with single underscores between them.
    const auto digits = [&](size_t at) {
      while (is_one_of(at, "0123456789")) at = at_ = at + 1, at += is_one_of(at, "_");
    };
    digits(at_);
    const size_t whole = at_;
    // In a.0.1 they are subscripts.
    if (source_[start - 1] != '.') {
      if (is_one_of(at_, ".")) digits(at_ + 1);
      if (is_one_of(at_, "eE")) digits(at_ + 1 + is_one_of(at_ + 1, "+-"));
    }
    std::string text(source_.substr(start, at_ - start));
    std::erase(text, '_');
    add(at_ == whole ? Token::Kind::kInteger : Token::Kind::kFloat, text);
  }

  void string() {
    const char quote = source_[at_];
    std::string text;
    size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != quote) {
      const char byte = source_[at++];
      byte == '\\' && at < source_.size() ? append_escape(at, text) : text.push_back(byte);
    }
    if (at == source_.size()) fail_template("a string is not closed");
    add(Token::Kind::kString, text);
    move_to(at + 1);
  }

  // Python's escapes. `at` is after the backslash.
  void append_escape(size_t& at, std::string& text) const {
    constexpr std::string_view kLetters = "abtnvfr\\'\"", kMeanings = "\a\b\t\n\v\f\r\\'\"";
    const char letter = source_[at];
    const bool is_octal = letter >= '0' && letter <= '7';
    if (is_octal || is_one_of(at, "xuU")) {
      const size_t size = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = source_.substr(at += !is_octal, size);
      uint32_t code = 0;
      const size_t read =
          std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr -
          digits.data();
      if ((!is_octal && read < size) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        fail_template("a string has a bad escape \\{}", letter);
      }
      text += Utf8(code);
      at += read;
    } else if (letter == 'N') {
      refuse("escape", "\\N");
    } else if (is_one_of(at, kLetters)) {
      text += kMeanings[kLetters.find(source_[at++])];
    } else if (letter == '\n') {
      ++at;
    } else {
      text += '\\';
    }
  }

  std::string_view source_;
  size_t at_ = 0;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  const std::string plain = with_plain_line_ends(source);
  return Lexer(plain, line).run();
}

}  // namespace npurt::text::jinja
