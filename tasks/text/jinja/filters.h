// Jinja's filters (value | name) and tests (value is name).
#pragma once

#include <string_view>

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace npurt::text::jinja
