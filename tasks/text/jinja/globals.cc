#include "tasks/text/jinja/globals.h"

#include <ctime>
#include <utility>

#include "tasks/text/jinja/print.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

Value range_function(const Arguments& arguments) {
  const auto given = arguments.bind({"start", "stop", "step"}, 1);
  const int64_t start = given[1] ? given[0]->integer() : 0, stop = given[given[1] ? 1 : 0]->integer();
  const int64_t step = given[2] ? given[2]->integer() : 1;
  if (step == 0) fail_template("range's step is zero");
  constexpr size_t kLongest = 100'000;  // As in Jinja's sandbox.
  Values numbers;
  for (int64_t at = start; step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == kLongest)
      fail(ErrorCode::kUnsupported, "a range has more than {} numbers", kLongest);
    numbers.push_back(Value::of_integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::of_items(std::move(numbers), Kind::kRange);
}

Value dict_function(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail_template("dict and namespace take one argument without a name");
  Values entries;
  for (const Value& first : arguments.positional) {
    for (const Value& pair : first.is(Kind::kDict) ? pairs_of(first) : Values(first.iterate().items())) {
      const Value both = pair.iterate();
      if (both.items().size() != 2) pair.fail_as_not("a key and a value");
      set_entry(entries, both.items()[0], both.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) set_entry(entries, Value::of_text(name), value);
  return Value::of_items(std::move(entries), Kind::kDict);
}

Value raise_function(const Arguments& arguments) {
  fail(kInvalid, "the chat template refuses these messages: {}",
       excerpt(to_string(arguments.only("message")).str(), 1000));
}

// In English whatever the program's locale, as Python does unless told otherwise.
Value strftime_function(const Arguments& arguments) {
  static constexpr std::string_view kDays[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                               "Thursday", "Friday", "Saturday"};
  static constexpr std::string_view kMonths[] = {"January",   "February", "March",    "April",
                                                 "May",       "June",     "July",     "August",
                                                 "September", "October",  "November", "December"};
  const Value format = arguments.only("format");
  const std::time_t now = std::time(nullptr);
  std::tm time{};
  localtime_r(&now, &time);
  const std::string_view text = format.str();
  TextBuilder out;
  size_t done = 0;
  for (size_t at; (at = text.find('%', done)) != text.npos;) {
    spend(8);
    out.add(format.text(), done, at);
    const bool unpadded = text.substr(at).starts_with("%-");
    done = at + 2 + unpadded;
    const char code = done <= text.size() ? text[done - 1] : ' ';
    if (code == 'a' || code == 'A' || code == 'b' || code == 'B') {
      out.add((code == 'a' || code == 'A' ? kDays[time.tm_wday] : kMonths[time.tm_mon])
                  .substr(0, code >= 'a' ? 3 : 9));
    } else if (code == 'p') {
      out.add(time.tm_hour < 12 ? "AM" : "PM");
    } else if (std::string_view("dDeFHIjmMRSTuwyY%").find(code) != text.npos) {
      char buffer[32];
      const char one_code[] = {'%', code, '\0'};
      std::string_view field(buffer, std::strftime(buffer, sizeof buffer, one_code, &time));
      while (unpadded && field.size() > 1 && (field[0] == '0' || field[0] == ' ')) field.remove_prefix(1);
      out.add(field, format.text().marks(at));
    } else if (code != 'z' && code != 'Z') {  // Python's time has no zone.
      refuse("time format", text.substr(at));
    }
  }
  return out.add(format.text(), done).value();
}

}  // namespace

Value Globals::keep(Object object) {
  held_.add(4 * sizeof(Object));
  return Value::of_object(objects_.emplace_back(std::make_shared<Object>(std::move(object))));
}

Value Globals::make_namespace(const Arguments& arguments) {
  const auto members = std::make_shared<Variables>();
  const auto attribute = [members](std::string_view name) {
    const auto found = members->find(name);
    return found == members->end() ? Value::undefined(name) : found->second;
  };
  const auto assign = [this, members](const std::string& name, Value value) {
    if (members->insert_or_assign(name, std::move(value)).second) held_.add(128 + name.size());
  };
  for (const Value& pair : pairs_of(dict_function(arguments))) assign(pair.items()[0].str(), pair.items()[1]);
  return keep({.type = "namespace", .attribute = attribute, .assign = assign});
}

void Globals::add_to(Variables& variables) {
  variables.emplace("range", keep({"function", range_function}));
  variables.emplace("dict", keep({"function", dict_function}));
  variables.emplace("raise_exception", keep({"function", raise_function}));
  variables.emplace("strftime_now", keep({"function", strftime_function}));
  variables.emplace("namespace",
                    keep({"function", [this](const Arguments& given) { return make_namespace(given); }}));
}

}  // namespace npurt::text::jinja
