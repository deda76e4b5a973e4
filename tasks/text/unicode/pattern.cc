#include "tasks/text/unicode/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <new>

#include "tasks/text/unicode/regex_syntax.h"
#include "tasks/text/unicode/unicode.h"
#include "tasks/text/unicode/unicode_versions.h"

namespace npurt::text {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> own_pcre2(T* object, void (*release)(T*)) {
  if (!object) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_message(int code) {
  PCRE2_UCHAR message[160] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// Empty where no character needs one.
std::string with_stand_ins(std::string_view text) {
  std::string copy;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t c = next_char(text, at);
    if (c < 0x80) continue;
    const char32_t stand_in = regex_stand_in(c);
    if (stand_in == c) continue;
    if (copy.empty()) copy = text;
    copy.replace(start, at - start, Utf8(stand_in));
  }
  return copy;
}

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view pattern) : source_(excerpt(pattern)) {
    const std::string translated = oniguruma_to_pcre2(pattern);
    const auto context = own_pcre2(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
    pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                              &offset, context.get()));
    if (!code_) {
      fail(ErrorCode::kUnsupported, "tokenizer.json: cannot use the pattern {}: {}", source_,
           pcre2_message(error));
    }
    // Where the system forbids generated code this fails, and the pattern is interpreted.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  void find_all(std::string_view text, FunctionRef<void(size_t, size_t)> found) const {
    const std::string changed = with_stand_ins(text);
    if (!changed.empty()) text = changed;
    const auto data = own_pcre2(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto context = own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    // Public patterns go back over a run of characters once or twice for each of their ten or so
    // alternatives.
    pcre2_set_match_limit(context.get(), std::min<size_t>(100'000 + 64 * text.size(), UINT32_MAX));
    const auto match = [&](size_t from, uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         options | PCRE2_NO_UTF_CHECK, data.get(), context.get());
    };
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(data.get());
    size_t last_end = text.npos;
    for (size_t from = 0;;) {
      int status = match(from, 0);
      if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(from, PCRE2_NO_JIT);
      if (status == PCRE2_ERROR_NOMATCH) return;
      if (status < 0) {
        fail(ErrorCode::kUnsupported, "the tokenizer's pattern {} failed on this text: {}", source_,
             pcre2_message(status));
      }
      // An empty match does not count where another has just ended.
      if (span[1] != last_end) found(span[0], span[1]);
      last_end = from = span[1];
      if (from == text.size()) return;
      if (span[0] == span[1]) next_char(text, from);
    }
  }

 private:
  std::string source_;
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
};

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) return regex("");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view oniguruma_pattern) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<Regex>(oniguruma_pattern);
  return pattern;
}

Pattern Pattern::characters(bool (*test)(char32_t)) {
  Pattern pattern;
  pattern.test_ = test;
  return pattern;
}

Pattern Pattern::read(Json json) {
  json.allow_only({"String", "Regex"});
  return json["Regex"].is_null() ? literal(json["String"].string()) : regex(json["Regex"].string());
}

void Pattern::find_all(std::string_view text, FunctionRef<void(size_t, size_t)> found) const {
  if (text.empty()) return;
  if (regex_) return regex_->find_all(text, found);
  if (test_) {
    for (size_t at = 0, start = 0; at < text.size(); start = at) {
      if (test_(next_char(text, at))) found(start, at);
    }
    return;
  }
  for (size_t at = 0; (at = text.find(literal_, at)) != text.npos; at += literal_.size()) {
    found(at, at + literal_.size());
  }
}

MarkedText Pattern::replace(const MarkedText& text, std::string_view content, size_t limit) const {
  MarkedText out;
  size_t done = 0;
  find_all(text.str(), [&](size_t begin, size_t end) {
    out.append(text, done, begin);
    // `tokenizers` places the content where the match's last character was.
    out.append(content, text.marks(end > 0 ? end - 1 : 0) | (text.marks(begin, end) & ~kFromStart));
    check_growth(out.size(), limit);
    done = end;
  });
  out.append(text, done);
  return out;
}

void check_growth(size_t size, size_t limit) {
  if (size > limit)
    fail(ErrorCode::kUnsupported, "the tokenizer's steps lengthen this text to more than {} bytes", limit);
}

}  // namespace npurt::text
