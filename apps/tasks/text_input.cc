#include "apps/tasks/text_input.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt {
namespace {

// An endless pipe or device must not take all memory.
constexpr size_t kMostTextBytes = size_t{1} << 30;

// Up to the end, or with `by_line` up to the next LF, which it takes too.
std::string read_from(std::FILE* file, const std::string& name, bool by_line) {
  std::string text;
  for (int byte = 0; !(by_line && byte == '\n') && (byte = std::getc(file)) != EOF;) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    text += static_cast<char>(byte);
    if (text.size() > kMostTextBytes) fail(kInvalid, "{} is longer than 1 GiB", name);
  }
  if (std::ferror(file) != 0) fail(ErrorCode::kIo, "cannot read {}: {}", name, std::strerror(errno));
  return text;
}

void drop_byte_order_mark(std::string& text, const std::string& name) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail(kInvalid, "{} is UTF-16; save it as UTF-8", name);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
}

}  // namespace

std::string read_text(const std::string& path) {
  const std::string name = path == "-" ? "the standard input" : "'" + path + "'";
  const auto close = [](std::FILE* opened) { std::fclose(opened); };
  std::unique_ptr<std::FILE, decltype(close)> file;
  if (path != "-") {
    file.reset(std::fopen(path.c_str(), "rb"));
    if (!file) fail(ErrorCode::kIo, "cannot open {}: {}", name, std::strerror(errno));
  }
  std::string text = read_from(file ? file.get() : stdin, name, /*by_line=*/false);
  drop_byte_order_mark(text, name);
  if (text.find('\0') != text.npos)
    fail(kInvalid, "{} holds null bytes, as UTF-16 does; save it as UTF-8", name);
  text::require_utf8(text, name);
  return text;
}

std::optional<std::string> read_line(bool is_first) {
  const std::string name = "the standard input";
  std::string line = read_from(stdin, name, /*by_line=*/true);
  if (line.empty()) return std::nullopt;
  if (line.ends_with('\n')) line.pop_back();
  if (is_first) drop_byte_order_mark(line, name);
  return line;
}

}  // namespace npurt
