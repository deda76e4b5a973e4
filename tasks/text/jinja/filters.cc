#include "tasks/text/jinja/filters.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "tasks/text/jinja/operators.h"
#include "tasks/text/jinja/print.h"
#include "tasks/text/jinja/strings.h"

namespace npurt::text::jinja {
namespace {

using Given = std::optional<Value>;

bool is_true(const Given& given) { return given && given->truth(); }
bool is_given(const Given& given) { return given && !given->is(Kind::kNone); }

Value generator(Values items) { return Value::of_items(std::move(items), Kind::kGenerator); }

// The whole text, if it is such a number.
template <typename T>
std::optional<T> parse_number(const Value& value) {
  const Value stripped = strip(value.text(), Value::none(), true, true);
  std::string_view text = stripped.str();
  if (text.starts_with('+')) text.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Follows a path such as "function.name" or "0".
Value follow(Value item, const Given& path) {
  if (!is_given(path)) return item;
  if (!path->is(Kind::kString)) return get_item(item, *path);
  for (const Value& part : split(path->text(), Value::of_text("."), -1, false)) {
    const auto index = parse_number<uint32_t>(part);
    item = get_item(item, index ? Value::of_integer(*index) : part);
  }
  return item;
}

Value sort_key(const Value& item, const Given& case_sensitive, const Given& attribute) {
  const Value key = follow(item, attribute);
  return key.is(Kind::kString) && !is_true(case_sensitive) ? change_case(key.text(), Case::kLower) : key;
}

// What `map` and `select` go over. They take anything false for empty.
Values items_if_true(const Value& value) { return value.truth() ? value.iterate().items() : Values(); }

Arguments after(const Arguments& arguments, size_t count) {
  return {Values(arguments.positional.begin() + count, arguments.positional.end()), arguments.named};
}

Value default_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"default_value", "boolean"});
  if (!value.is(Kind::kUndefined) && (!is_true(given[1]) || value.truth())) return value;
  return given[0] ? *given[0] : Value::of_text("");
}

Value dictsort_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "by", "reverse"});
  if (given[1] && given[1]->str() != "key" && given[1]->str() != "value")
    fail_template("dictsort sorts by key or value");
  const Value place = Value::of_integer(given[1] && given[1]->str() == "value");
  const auto key = [&](const Value& pair) { return sort_key(pair, given[0], place); };
  return Value::of_items(sorted(pairs_of(value), key, is_true(given[2])));
}

Value sort_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"reverse", "case_sensitive", "attribute"});
  // A list of keys, which may be equal without having an order.
  const auto key = [&](const Value& item) {
    if (!given[2] || !given[2]->is(Kind::kString))
      return Value::of_items({sort_key(item, given[1], given[2])});
    Values keys = split(given[2]->text(), Value::of_text(","), -1, false);
    for (Value& path : keys) path = sort_key(item, given[1], path);
    return Value::of_items(std::move(keys));
  };
  return Value::of_items(sorted(value.iterate().items(), key, is_true(given[0])));
}

Value extreme(const Value& value, const Arguments& arguments, bool highest) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  const auto key = [&](const Value& item) { return sort_key(item, given[0], given[1]); };
  const Values items = sorted(value.iterate().items(), key, highest);
  return items.empty() ? Value::undefined("the extreme of an empty list") : items[0];
}

Value unique_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  const Value all = value.iterate();
  Values seen, kept;
  for (const Value& item : all.items()) {
    set_entry(seen, sort_key(item, given[0], given[1]), {});
    if (seen.size() > 2 * kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sum_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"attribute", "start"});
  const Value all = value.iterate();
  spend(all.items().size());
  Value sum = given[1].value_or(Value::of_integer(0));
  for (const Value& item : all.items()) sum = calculate("+", sum, follow(item, given[0]));
  return sum;
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"d", "attribute"});
  Values items = value.iterate().items();
  for (Value& item : items) item = follow(item, given[1]);
  return join(items, to_string(given[0].value_or(Value())).text());
}

// Through apply_filter() it recurses once for each of its arguments, of which the parser allows a few dozen.
Value map_filter(const Value& value, const Arguments& arguments) {
  Values items = items_if_true(value);
  for (Value& item : items) {
    spend(1 + arguments.positional.size() + arguments.named.size());
    if (!arguments.positional.empty()) {
      item = apply_filter(arguments.positional[0].str(), item, after(arguments, 1));
      continue;
    }
    const auto given = arguments.bind({"attribute", "default"}, 1);
    item = follow(item, given[0]);
    if (item.is(Kind::kUndefined) && is_given(given[1])) item = *given[1];
  }
  return generator(std::move(items));
}

template <bool wanted, bool by_attribute>
Value select_filter(const Value& value, const Arguments& arguments) {
  const Values& given = arguments.positional;
  if (by_attribute && given.empty()) fail_template("the argument 'attribute' is missing");
  Values kept;
  for (const Value& item : items_if_true(value)) {
    spend(1 + given.size() + arguments.named.size());
    const Value tested = by_attribute ? follow(item, given[0]) : item;
    const bool passes = given.size() == by_attribute ? tested.truth()
                                                     : apply_test(given[by_attribute].str(), tested,
                                                                  after(arguments, by_attribute + 1));
    if (passes == wanted) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value end_item(const Value& value, bool last) {
  if (last && value.is(Kind::kGenerator)) value.fail_as_not("a list");
  const Value all = value.iterate();
  if (all.items().empty()) return Value::undefined("the first or last item of an empty list");
  return last ? all.items().back() : all.items().front();
}

Value reverse_filter(const Value& value) {
  Values items = value.iterate().items();
  std::reverse(items.begin(), items.end());
  if (value.is(Kind::kString)) return join(items, {});
  return Value::of_items(std::move(items), value.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

std::optional<double> as_float(const Value& value) {
  if (value.is(Kind::kUndefined)) value.fail_as_not("a number");
  if (value.is(Kind::kString)) return parse_number<double>(value);
  return value.is_number() ? std::optional(value.number()) : std::nullopt;
}

Value float_filter(const Value& value, const Arguments& arguments) {
  const Given otherwise = arguments.bind({"default"})[0];
  const auto number = as_float(value);
  return number || !otherwise ? Value::of_float(number.value_or(0)) : *otherwise;
}

Value int_filter(const Value& value, const Arguments& arguments) {
  const Given otherwise = arguments.bind({"default"})[0];
  if (value.is_integral()) return Value::of_integer(value.integer());
  if (const auto exact = value.is(Kind::kString) ? parse_number<int64_t>(value) : std::nullopt)
    return Value::of_integer(*exact);
  const auto number = as_float(value);
  if (!number || !std::isfinite(*number)) return otherwise.value_or(Value::of_integer(0));
  if (std::abs(*number) >= 0x1p63) fail(ErrorCode::kUnsupported, "an integer needs more than 64 bits");
  return Value::of_integer(static_cast<int64_t>(*number));
}

Value abs_filter(const Value& value) {
  if (value.is(Kind::kFloat)) return Value::of_float(std::abs(value.number()));
  return calculate("*", value, Value::of_integer(value.integer() < 0 ? -1 : 1));
}

Value round_filter(const Value& value, const Arguments& arguments) {
  const Given precision = arguments.bind({"precision"})[0];
  const int64_t digits = precision ? precision->integer() : 0;
  if (digits < 0 || digits > 100) refuse("precision", std::to_string(digits));
  if (value.is_integral()) return Value::of_integer(value.integer());
  spend(100);
  return Value::of_float(*as_float(Value::of_text(fmt::format("{:.{}f}", value.number(), digits))));
}

Value indent_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"width", "first", "blank"});
  const Value indent = indentation(given[0].value_or(Value::of_integer(4)));
  MarkedText text = value.text();
  text.append("\n");
  const Values lines = split_lines(text, false);
  TextBuilder out;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) out.add("\n");
    if (first ? is_true(given[1]) : line.truth() || is_true(given[2])) out.add(indent.text());
    out.add(line.text());
  }
  return out.value();
}

Value replace_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"old", "new", "count"}, 2);
  return replace(to_string(value).text(), to_string(*given[0]).str(), to_string(*given[1]).text(),
                 is_given(given[2]) ? given[2]->integer() : -1);
}

Value like(const Value& original, const Value& text) {
  return original.is_markup() ? text.as_markup() : text;
}

Value trim_filter(const Value& value, const Arguments& arguments) {
  return like(value, strip(to_string(value).text(), arguments.bind({"chars"})[0].value_or(Value::none()),
                           true, true));
}

template <Case to>
Value case_filter(const Value& value) {
  return like(value, change_case(to_string(value).text(), to));
}

Value format_filter(const Value& value, const Arguments& arguments) {
  if (!arguments.named.empty()) refuse("argument", arguments.named[0].first);
  return format_with_percent(to_string(value), arguments.positional);
}

constexpr std::pair<std::string_view, Value (*)(const Value&)> kPlainFilters[] = {
    {"abs", abs_filter},
    {"capitalize", case_filter<Case::kCapitalized>},
    {"count", [](auto& value) { return Value::of_integer(value.length()); }},
    {"e", escape},
    {"escape", escape},
    {"first", [](auto& value) { return end_item(value, false); }},
    {"items", [](auto& value) { return generator(value.is(Kind::kUndefined) ? Values() : pairs_of(value)); }},
    {"last", [](auto& value) { return end_item(value, true); }},
    {"length", [](auto& value) { return Value::of_integer(value.length()); }},
    {"list", [](auto& value) { return Value::of_items(value.iterate().items()); }},
    {"lower", case_filter<Case::kLower>},
    {"reverse", reverse_filter},
    {"safe", [](auto& value) { return to_string(value).as_markup(); }},
    {"string", to_string},
    {"title", case_filter<Case::kJinjaTitle>},
    {"upper", case_filter<Case::kUpper>},
};

constexpr std::pair<std::string_view, Value (*)(const Value&, const Arguments&)> kFilters[] = {
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort_filter},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"join", join_filter},
    {"map", map_filter},
    {"max", [](auto& value, auto& given) { return extreme(value, given, true); }},
    {"min", [](auto& value, auto& given) { return extreme(value, given, false); }},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"replace", replace_filter},
    {"round", round_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"sum", sum_filter},
    {"tojson", to_json},
    {"trim", trim_filter},
    {"unique", unique_filter},
};

bool leaves(const Value& value, const Value& divisor, int64_t rest) {
  return equal(calculate("%", value, divisor), Value::of_integer(rest));
}

bool is_in_case(const Value& value, Case wanted, Case other) {
  const Value text = to_string(value);
  return equal(change_case(text.text(), wanted), text) && !equal(change_case(text.text(), other), text);
}

// Jinja's Undefined acts as an empty list, and can be called.
bool has_subscripts(const Value& value) {
  return value.is_sequence() || value.is(Kind::kString) || value.is(Kind::kDict) ||
         value.is(Kind::kUndefined);
}

constexpr std::pair<std::string_view, bool (*)(const Value&)> kPlainTests[] = {
    {"boolean", [](auto& value) { return value.is(Kind::kBool); }},
    {"callable",
     [](auto& value) {
       return value.is(Kind::kMethod) || value.is(Kind::kUndefined) ||
              (value.is(Kind::kObject) && value.object()->call);
     }},
    {"defined", [](auto& value) { return !value.is(Kind::kUndefined); }},
    {"even", [](auto& value) { return leaves(value, Value::of_integer(2), 0); }},
    {"false", [](auto& value) { return value.is(Kind::kBool) && !value.truth(); }},
    {"float", [](auto& value) { return value.is(Kind::kFloat); }},
    {"integer", [](auto& value) { return value.is(Kind::kInteger); }},
    {"iterable",
     [](auto& value) {
       return has_subscripts(value) || value.is(Kind::kView) || value.is(Kind::kGenerator);
     }},
    {"lower", [](auto& value) { return is_in_case(value, Case::kLower, Case::kUpper); }},
    {"mapping", [](auto& value) { return value.is(Kind::kDict); }},
    {"none", [](auto& value) { return value.is(Kind::kNone); }},
    {"number", [](auto& value) { return value.is_number(); }},
    {"odd", [](auto& value) { return leaves(value, Value::of_integer(2), 1); }},
    {"sequence", has_subscripts},
    {"string", [](auto& value) { return value.is(Kind::kString); }},
    {"true", [](auto& value) { return value.is(Kind::kBool) && value.truth(); }},
    {"undefined", [](auto& value) { return value.is(Kind::kUndefined); }},
    {"upper", [](auto& value) { return is_in_case(value, Case::kUpper, Case::kLower); }},
};

constexpr std::pair<std::string_view, std::string_view> kComparisonTests[] = {
    {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
    {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  for (const auto& [known, filter] : kPlainFilters) {
    if (name != known) continue;
    arguments.bind({});
    return filter(value);
  }
  for (const auto& [known, filter] : kFilters) {
    if (name == known) return filter(value, arguments);
  }
  refuse("filter", name);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  for (const auto& [known, test] : kPlainTests) {
    if (name != known) continue;
    arguments.bind({});
    return test(value);
  }
  for (const auto& [known, op] : kComparisonTests) {
    if (name == known || name == op) return compare(op, value, arguments.only("other"));
  }
  if (name == "divisibleby") return leaves(value, arguments.only("num"), 0);
  if (name == "sameas") {
    // Whether two equal strings or lists are one object is Python's own affair.
    const Value other = arguments.only("other");
    if (other.is(Kind::kNone) || other.is(Kind::kBool))
      return value.kind() == other.kind() && equal(value, other);
  }
  refuse("test", name);
}

}  // namespace npurt::text::jinja
