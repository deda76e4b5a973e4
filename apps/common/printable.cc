#include "apps/common/printable.h"

#include <fmt/format.h>

namespace npurt {

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string result;
  for (const char letter : std::string_view(quoted).substr(1, quoted.size() - 2)) {
    if (letter == '"') result.pop_back();  // Without the outer quotes it needs no backslash.
    result += letter;
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    result += printable(text.substr(0, end)) + '\n';
  }
  return result + printable(text);
}

std::string printable_prose(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    // U+0080 to U+009F steer some terminals as escape sequences do.
    if (byte == 0xC2 && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xA0) {
      result += printable(text.substr(at++, 2));
    } else if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F) {
      result += printable(text.substr(at, 1));
    } else {
      result += text[at];
    }
  }
  return result;
}

}  // namespace npurt
