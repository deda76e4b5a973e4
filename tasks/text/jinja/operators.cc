#include "tasks/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "tasks/text/jinja/methods.h"
#include "tasks/text/jinja/print.h"
#include "tasks/text/jinja/strings.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view op, const Value& a, const Value& b) {
  for (const Value* value : {&a, &b}) {
    if (value->is(Kind::kUndefined)) value->fail_as_not("an operand");
  }
  fail_template("'{}' does not apply to {} and {}", op, a.type(), b.type());
}

int64_t calculate_integers(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    // 0, 1 and -1 repeat with a period of two, and anything else has overflowed by then.
    for (int64_t i = std::min(b, 64 + b % 2); i > 0; --i)
      overflow |= __builtin_mul_overflow(result, a, &result);
  } else if (!(overflow = a == INT64_MIN && b == -1)) {
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = op == "//" ? a / b - rounds_down : a % b + (rounds_down ? b : 0);
  }
  if (overflow) fail(ErrorCode::kUnsupported, "an integer needs more than 64 bits");
  return result;
}

Value calculate_numbers(std::string_view op, const Value& a, const Value& b) {
  const double x = a.number(), y = b.number();
  if ((y == 0 && (op[0] == '/' || op == "%")) || (op == "**" && x == 0 && y < 0))
    fail_template("division by zero");
  if (a.is_integral() && b.is_integral() && op != "/" && !(op == "**" && y < 0)) {
    return Value::of_integer(calculate_integers(op, a.integer(), b.integer()));
  }
  if (op == "//" || op == "%") {
    double rest = std::fmod(x, y);
    if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
    return Value::of_float(op == "%" ? std::copysign(rest, y)
                                     : std::copysign(std::round((x - rest) / y), x / y));
  }
  return Value::of_float(op == "+"   ? x + y
                         : op == "-" ? x - y
                         : op == "*" ? x * y
                         : op == "/" ? x / y
                                     : std::pow(x, y));
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

Value repeat(const Value& value, int64_t times) {
  const bool is_text = value.is(Kind::kString);
  const size_t bytes = is_text ? 2 * value.str().size() : sizeof(Value) * value.items().size();
  if (bytes == 0) return value;
  const size_t count = std::max<int64_t>(times, 0);
  check_room(count > SIZE_MAX / bytes ? SIZE_MAX : count * bytes);
  spend(count / 4);
  MarkedText text;
  Values items;
  for (size_t i = 0; i < count; ++i) {
    is_text ? text.append(value.text())
            : void(items.insert(items.end(), value.items().begin(), value.items().end()));
  }
  return is_text ? Value::of_text(std::move(text)) : Value::of_items(std::move(items), value.kind());
}

Value concatenate(const Value& a, const Value& b) {
  check_room(2 * (a.str().size() + b.str().size()));
  MarkedText text = a.text();
  text.append(b.text());
  return Value::of_text(std::move(text));
}

// It recurses no deeper than Value::kMaxDepth.
std::partial_ordering order(const Value& a, const Value& b) {
  spend();
  if (a.is_integral() && b.is_integral()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.number() <=> b.number();
  if (a.is(Kind::kString) && b.is(Kind::kString)) {
    spend_on_copy(std::min(a.str().size(), b.str().size()));
    return a.str().compare(b.str()) <=> 0;
  }
  if (a.kind() != b.kind() || !is_list_or_tuple(a)) fail_operands("<", a, b);
  const Values &left = a.items(), &right = b.items();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end(), equal);
  return x == left.end() || y == right.end() ? left.size() <=> right.size() : order(*x, *y);
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find_text(container.str(), item.str(), 0) != std::string::npos;
  if (container.is(Kind::kDict)) return container.find(item) != nullptr;
  const Value all = container.iterate();
  return std::any_of(all.items().begin(), all.items().end(),
                     [&](const Value& other) { return equal(other, item); });
}

Value method_or_attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::kUndefined)) value.fail_as_not("something with attributes");
  if (has_method(value, name)) return Value::of_items({value, Value::of_text(name)}, Kind::kMethod);
  if (value.is(Kind::kObject)) {
    if (const auto object = value.object(); object->attribute) return object->attribute(name);
  }
  return Value::undefined(name);
}

}  // namespace

Value calculate(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return concatenate(to_string(a), to_string(b));
  if (a.is_number() && b.is_number()) return calculate_numbers(op, a, b);
  if (op == "+" && a.is(Kind::kString) && b.is(Kind::kString)) {
    return a.is_markup() || b.is_markup() ? concatenate(escape(a), escape(b)).as_markup() : concatenate(a, b);
  }
  if (op == "+" && a.kind() == b.kind() && is_list_or_tuple(a)) {
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value::of_items(std::move(items), a.kind());
  }
  if (op == "*") {
    const Value &times = a.is_integral() ? a : b, &what = a.is_integral() ? b : a;
    if (times.is_integral() && (what.is(Kind::kString) || is_list_or_tuple(what)))
      return repeat(what, times.integer());
  }
  if (op == "%" && a.is(Kind::kString))
    return format_with_percent(a, b.is(Kind::kTuple) ? b.items() : Values{b});
  fail_operands(op, a, b);
}

bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return contains(b, a) == (op == "in");
  const std::partial_ordering result = order(a, b);
  return (op[0] == '<' ? result < 0 : result > 0) || (op.size() == 2 && result == 0);
}

Value get_attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::kDict) && !has_method(value, name)) {
    const Values& entries = value.items();
    spend(entries.size() / 8);
    for (size_t i = 0; i < entries.size(); i += 2) {
      if (entries[i].is(Kind::kString) && entries[i].str() == name) return entries[i + 1];
    }
  }
  return method_or_attribute(value, name);
}

Value get_item(const Value& value, const Value& key) {
  if (value.is(Kind::kDict) && !key.is(Kind::kList) && !key.is(Kind::kDict)) {
    if (const Value* found = value.find(key)) return *found;
  } else if (key.is_integral() && (value.is_sequence() || value.is(Kind::kString))) {
    const int64_t size = value.length(), at = key.integer() + (key.integer() < 0 ? size : 0);
    if (at >= 0 && at < size) {
      if (value.is_sequence()) return value.items()[at];
      return get_slice(value, Value::of_integer(at), Value::of_integer(at + 1), Value::none());
    }
  }
  if (key.is(Kind::kString)) return method_or_attribute(value, key.str());
  return method_or_attribute(value, key.is_integral() ? fmt::format("item {}", key.integer()) : "an item");
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_sequence() && !value.is(Kind::kString)) value.fail_as_not("a list or a string");
  const int64_t size = value.length();
  const int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail_template("a slice's step is zero");
  const int64_t low = stride < 0 ? -1 : 0, high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::kNone)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, stride < 0 ? high : low), last = bound(stop, stride < 0 ? low : high);
  if (value.is(Kind::kString) && stride == 1) {
    const size_t begin = offset_of_char(value.str(), first);
    return Value::of_text(value.text().slice(begin, std::max(begin, offset_of_char(value.str(), last))));
  }
  const Value all = value.iterate();
  Values items;
  for (int64_t at = first; stride < 0 ? at > last : at < last; at += stride) items.push_back(all.items()[at]);
  return value.is_sequence() ? Value::of_items(std::move(items), value.kind()) : join(items, {});
}

Values sorted(const Values& items, FunctionRef<Value(const Value&)> key, bool reverse) {
  Values keys;
  for (const Value& item : items) keys.push_back(key(item));
  // A heap stays within bounds even where NaN leaves the keys without an order.
  std::vector<size_t> places(items.size());
  std::iota(places.begin(), places.end(), 0);
  const auto before = [&](size_t a, size_t b) {
    const std::partial_ordering result = order(keys[a], keys[b]);
    return result == 0 ? a < b : reverse ? result > 0 : result < 0;
  };
  std::partial_sort(places.begin(), places.end(), places.end(), before);
  Values result;
  for (const size_t place : places) result.push_back(items[place]);
  return result;
}

Value indentation(const Value& width) {
  return width.is(Kind::kString) ? width : repeat(Value::of_text(" "), width.integer());
}

}  // namespace npurt::text::jinja
