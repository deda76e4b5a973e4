// Python's operations on strings, which keep each byte's marks.
#pragma once

#include <cstdint>
#include <string_view>

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

bool is_python_space(char32_t c);
// The text's size if it has no such character.
size_t offset_of_char(std::string_view text, size_t index);
size_t find_text(std::string_view text, std::string_view part, size_t from);
size_t find_last_text(std::string_view text, std::string_view part);

// Of white space, where `characters` is none.
Value strip(const MarkedText& text, const Value& characters, bool left, bool right);
// At white space, where the separator is none. A negative limit is no limit.
Values split(const MarkedText& text, const Value& separator, int64_t limit, bool from_right);
Values split_lines(const MarkedText& text, bool keep_ends);
Value replace(const MarkedText& text, std::string_view old_part, const MarkedText& new_part, int64_t limit);
Value join(const Values& items, const MarkedText& separator);

// A title's words start after anything but a letter for Python, and after spaces, hyphens and brackets for
// Jinja.
enum class Case { kLower, kUpper, kCapitalized, kPythonTitle, kJinjaTitle };
Value change_case(const MarkedText& text, Case to);

}  // namespace npurt::text::jinja
