#include "tasks/text/jinja/methods.h"

#include <utf8proc.h>

#include <algorithm>

#include "tasks/text/jinja/operators.h"
#include "tasks/text/jinja/print.h"
#include "tasks/text/jinja/strings.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

using MethodCall = Value (*)(const Value& self, const Arguments& arguments);

Value strip_method(const Value& self, const Arguments& arguments, bool left, bool right) {
  return strip(self.text(), arguments.bind({"chars"})[0].value_or(Value::none()), left, right);
}

Value split_method(const Value& self, const Arguments& arguments, bool from_right) {
  const auto given = arguments.bind({"sep", "maxsplit"});
  const int64_t limit = given[1] ? given[1]->integer() : -1;
  return Value::of_items(split(self.text(), given[0].value_or(Value::none()), limit, from_right));
}

Value has_affix(const Value& self, const Arguments& arguments, bool at_start) {
  const Value affixes = arguments.only("affix");
  for (const Value& affix : affixes.is(Kind::kTuple) ? affixes.items() : Values{affixes}) {
    spend_on_copy(affix.str().size());
    if (at_start ? self.str().starts_with(affix.str()) : self.str().ends_with(affix.str()))
      return Value::of_bool(true);
  }
  return Value::of_bool(false);
}

Value remove_affix(const Value& self, const Arguments& arguments, bool at_start) {
  if (!has_affix(self, arguments, at_start).truth()) return self;
  const size_t size = arguments.only("affix").str().size(), end = self.str().size();
  return Value::of_text(at_start ? self.text().slice(size, end) : self.text().slice(0, end - size));
}

Value find_method(const Value& self, const Arguments& arguments, bool last, bool must_find) {
  const auto given = arguments.bind({"sub", "start", "end"}, 1);
  const Value start = given[1].value_or(Value::none());
  const Value part = get_slice(self, start, given[2].value_or(Value::none()), Value::none());
  const size_t at =
      last ? find_last_text(part.str(), given[0]->str()) : find_text(part.str(), given[0]->str(), 0);
  if (at == std::string::npos) {
    if (must_find) fail_template("index did not find its substring");
    return Value::of_integer(-1);
  }
  const int64_t skipped =
      start.is(Kind::kNone) ? 0 : get_slice(self, Value::none(), start, Value::none()).length();
  return Value::of_integer(skipped + count_chars(std::string_view(part.str()).substr(0, at)));
}

Value partition_method(const Value& self, const Arguments& arguments, bool from_right) {
  const Value separator = arguments.only("sep"), nothing = Value::of_text("");
  const size_t size = separator.str().size();
  const Values parts = split(self.text(), separator, 1, from_right);
  if (parts.size() == 1)
    return Value::of_items({from_right ? nothing : self, nothing, from_right ? self : nothing}, Kind::kTuple);
  const size_t at = parts[0].str().size();
  return Value::of_items({parts[0], Value::of_text(self.text().slice(at, at + size)), parts[1]},
                         Kind::kTuple);
}

template <Case to>
Value case_method(const Value& self, const Arguments& arguments) {
  arguments.bind({});
  return change_case(self.text(), to);
}

Value consists_of(const Value& self, const Arguments& arguments, bool (*test)(char32_t)) {
  arguments.bind({});
  spend_on_scan(self.str().size());
  return Value::of_bool(self.truth() && skip_forward(self.str(), 0, test) == self.str().size());
}

bool is_letter(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

// With the superscripts, subscripts and circled digits.
bool is_digit(char32_t c) {
  return utf8proc_category(c) == UTF8PROC_CATEGORY_ND || c == 0xB2 || c == 0xB3 || c == 0xB9 || c == 0x2070 ||
         (c >= 0x2074 && c <= 0x2079) || (c >= 0x2080 && c <= 0x2089) || (c >= 0x2460 && c <= 0x2468);
}

Value count_in_text(const Value& self, const Arguments& arguments) {
  const Value part = arguments.only("sub");
  if (part.str().empty()) return Value::of_integer(self.length() + 1);
  return Value::of_integer(split(self.text(), part, -1, false).size() - 1);
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto given = arguments.bind({"old", "new", "count"}, 2);
  return replace(self.text(), given[0]->str(), given[1]->text(), given[2] ? given[2]->integer() : -1);
}

Value join_method(const Value& self, const Arguments& arguments) {
  const Value parts = arguments.only("iterable").iterate();
  for (const Value& part : parts.items()) part.text();
  return join(parts.items(), self.text());
}

Value split_lines_method(const Value& self, const Arguments& arguments) {
  return Value::of_items(split_lines(self.text(), arguments.bind({"keepends"})[0].value_or(Value()).truth()));
}

Value get_method(const Value& self, const Arguments& arguments) {
  const auto given = arguments.bind({"key", "default"}, 1);
  const Value* found = self.find(*given[0]);
  return found ? *found : given[1].value_or(Value::none());
}

Value view(const Arguments& arguments, Values items) {
  arguments.bind({});
  return Value::of_items(std::move(items), Kind::kView);
}

Value values_method(const Value& self, const Arguments& arguments) {
  Values values;
  for (size_t i = 1; i < self.items().size(); i += 2) values.push_back(self.items()[i]);
  return view(arguments, std::move(values));
}

Value search_list(const Value& self, const Arguments& arguments, bool count) {
  const Value wanted = arguments.only("value");
  const auto matches = [&](const Value& item) { return equal(item, wanted); };
  const Values& items = self.items();
  if (count) return Value::of_integer(std::count_if(items.begin(), items.end(), matches));
  const auto found = std::find_if(items.begin(), items.end(), matches);
  if (found == items.end()) fail_template("index did not find its value");
  return Value::of_integer(found - items.begin());
}

struct Method {
  Kind kind;
  std::string_view name;
  MethodCall call;
};

constexpr Method kMethods[] = {
    {Kind::kDict, "get", get_method},
    {Kind::kDict, "items", [](auto& self, auto& given) { return view(given, pairs_of(self)); }},
    {Kind::kDict, "keys", [](auto& self, auto& given) { return view(given, self.iterate().items()); }},
    {Kind::kDict, "values", values_method},
    {Kind::kDict, "copy", [](auto& self, auto&) { return self; }},
    {Kind::kList, "copy", [](auto& self, auto&) { return self; }},
    {Kind::kList, "count", [](auto& self, auto& given) { return search_list(self, given, true); }},
    {Kind::kList, "index", [](auto& self, auto& given) { return search_list(self, given, false); }},
    {Kind::kString, "capitalize", case_method<Case::kCapitalized>},
    {Kind::kString, "count", count_in_text},
    {Kind::kString, "endswith", [](auto& self, auto& given) { return has_affix(self, given, false); }},
    {Kind::kString, "find", [](auto& self, auto& given) { return find_method(self, given, false, false); }},
    {Kind::kString, "format", format_with_braces},
    {Kind::kString, "index", [](auto& self, auto& given) { return find_method(self, given, false, true); }},
    {Kind::kString, "isalpha", [](auto& self, auto& given) { return consists_of(self, given, is_letter); }},
    {Kind::kString, "isdigit", [](auto& self, auto& given) { return consists_of(self, given, is_digit); }},
    {Kind::kString, "isspace",
     [](auto& self, auto& given) { return consists_of(self, given, is_python_space); }},
    {Kind::kString, "join", join_method},
    {Kind::kString, "lower", case_method<Case::kLower>},
    {Kind::kString, "lstrip", [](auto& self, auto& given) { return strip_method(self, given, true, false); }},
    {Kind::kString, "partition",
     [](auto& self, auto& given) { return partition_method(self, given, false); }},
    {Kind::kString, "removeprefix", [](auto& self, auto& given) { return remove_affix(self, given, true); }},
    {Kind::kString, "removesuffix", [](auto& self, auto& given) { return remove_affix(self, given, false); }},
    {Kind::kString, "replace", replace_method},
    {Kind::kString, "rfind", [](auto& self, auto& given) { return find_method(self, given, true, false); }},
    {Kind::kString, "rpartition",
     [](auto& self, auto& given) { return partition_method(self, given, true); }},
    {Kind::kString, "rsplit", [](auto& self, auto& given) { return split_method(self, given, true); }},
    {Kind::kString, "rstrip", [](auto& self, auto& given) { return strip_method(self, given, false, true); }},
    {Kind::kString, "split", [](auto& self, auto& given) { return split_method(self, given, false); }},
    {Kind::kString, "splitlines", split_lines_method},
    {Kind::kString, "startswith", [](auto& self, auto& given) { return has_affix(self, given, true); }},
    {Kind::kString, "strip", [](auto& self, auto& given) { return strip_method(self, given, true, true); }},
    {Kind::kString, "title", case_method<Case::kPythonTitle>},
    {Kind::kString, "upper", case_method<Case::kUpper>},
};

const Method* find_method_by_name(const Value& value, std::string_view name) {
  const Kind kind = value.is_sequence() ? Kind::kList : value.kind();
  for (const Method& method : kMethods) {
    if (method.kind == kind && method.name == name) return &method;
  }
  return nullptr;
}

}  // namespace

bool has_method(const Value& value, std::string_view name) {
  return find_method_by_name(value, name) != nullptr;
}

Value call_method(const Value& value, std::string_view name, const Arguments& arguments) {
  const Method* method = find_method_by_name(value, name);
  if (!method) refuse(fmt::format("{} method", value.type()), name);
  if (value.is_markup()) refuse("method of text that is marked safe,", name);
  return method->call(value, arguments);
}

}  // namespace npurt::text::jinja
