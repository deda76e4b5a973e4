// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace npurt::text::jinja {

struct Token {
  enum class Kind { kText, kSymbol, kName, kString, kInteger, kFloat, kEnd };
  Kind kind;
  // A string's escapes are resolved. The symbols include {{ }} {% and %}.
  std::string text;
  int line;
};

// The last token is kEnd. It keeps `line` at its place, for the message if it fails.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace npurt::text::jinja
