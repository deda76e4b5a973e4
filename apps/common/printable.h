// Names come from model files, and must not steer the terminal that shows them.
#pragma once

#include <string>
#include <string_view>

namespace npurt {

// Valid UTF-8 in which control characters, backslashes and invalid bytes are escaped as in C.
std::string printable(std::string_view text);

// The same, but line breaks stay.
std::string printable_lines(std::string_view text);

// For a model's own UTF-8 text: only control characters are escaped, but for line breaks and tabs.
std::string printable_prose(std::string_view text);

}  // namespace npurt
