// Arithmetic, comparison, attributes and subscripts.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

// + - * / // % ** and ~
Value calculate(std::string_view op, const Value& a, const Value& b);
// == != < <= > >= in, and "not in"
bool compare(std::string_view op, const Value& a, const Value& b);

// value.name prefers a method to a key, and value[key] a key to a method.
Value get_attribute(const Value& value, std::string_view name);
Value get_item(const Value& value, const Value& key);
// A bound that is not given is none.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// Items with equal keys keep their order.
Values sorted(const Values& items, FunctionRef<Value(const Value&)> key, bool reverse);
// A string as it is, or so many spaces.
Value indentation(const Value& width);

}  // namespace npurt::text::jinja
