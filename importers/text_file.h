// Text as editors on any system save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace npurt {

struct DecodedText {
  std::string text;  // UTF-8, up to the first bytes that are no character.
  bool is_whole = false;
};

// From UTF-8, or from UTF-16 with a byte order mark.
DecodedText decode_text(std::string_view bytes);

// Of UTF-8.
std::string_view without_byte_order_mark(std::string_view text);

// Without the spaces and tabs around each. They end in LF, CRLF or CR, or with the text.
std::vector<std::string_view> trimmed_lines(std::string_view text);

}  // namespace npurt
