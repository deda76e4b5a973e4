// Values as text, as Python's str(), repr() and json.dumps() write them.
#pragma once

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

void print(const Value& value, TextBuilder& out);
void print_repr(const Value& value, TextBuilder& out);
// A string stays as it is.
Value to_string(const Value& value);
// For HTML. Markup stays as it is.
Value escape(const Value& value);
// With the arguments of transformers' filter.
Value to_json(const Value& value, const Arguments& arguments);

// Python's `format % values` and format.format(...), without widths and precisions.
Value format_with_percent(const Value& format, const Values& values);
Value format_with_braces(const Value& format, const Arguments& arguments);

}  // namespace npurt::text::jinja
