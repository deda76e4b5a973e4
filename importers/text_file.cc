#include "importers/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>

namespace npurt {

DecodedText decode_text(std::string_view bytes) {
  const bool is_wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv_t decoder = iconv_open("UTF-8", is_wide ? "UTF-16" : "UTF-8");
      reinterpret_cast<intptr_t>(decoder) != -1) {
    iconv(decoder, &from, &unread, &to, &room);
    iconv_close(decoder);
  }
  text.resize(text.size() - room);
  return {std::string(without_byte_order_mark(text)), unread == 0};
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::vector<std::string_view> trimmed_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    lines.push_back(line.substr(0, line.find_last_not_of(" \t") + 1));
  }
  return lines;
}

}  // namespace npurt
