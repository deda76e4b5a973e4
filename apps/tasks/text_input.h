// Text from a file or a pipe, as people save it: a byte order mark is dropped, and CRLF becomes LF.
#pragma once

#include <optional>
#include <string>

namespace npurt {

// "-" is the standard input. It refuses what is not UTF-8, and names UTF-16.
std::string read_text(const std::string& path);

// The next line of the standard input without its end, or nothing after the last. Only the first may have a
// byte order mark. It refuses UTF-16, and checks no more.
std::optional<std::string> read_line(bool is_first);

}  // namespace npurt
