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

}  // namespace npurt
