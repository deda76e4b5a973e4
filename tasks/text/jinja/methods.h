// The methods of strings, dicts and lists. As in transformers' sandbox, none changes its object.
#pragma once

#include <string_view>

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

bool has_method(const Value& value, std::string_view name);
Value call_method(const Value& value, std::string_view name, const Arguments& arguments);

}  // namespace npurt::text::jinja
