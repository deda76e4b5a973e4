#include "tasks/text/jinja/print.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>

#include "base/function_ref.h"
#include "tasks/text/jinja/operators.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

std::string spell_float(double number) {
  const std::string text = std::isnan(number) ? "nan" : fmt::format("{}", number);
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

// The rule gives a character's replacement, or nothing to keep it.
void add_escaped(const MarkedText& text, FunctionRef<std::string(char32_t)> rule, TextBuilder& out) {
  spend_on_scan(text.size());
  size_t done = 0;
  for (size_t at = 0, start = 0; at < text.size(); start = at) {
    const std::string replacement = rule(next_char(text.str(), at));
    if (replacement.empty()) continue;
    out.add(text, done, start).add(replacement, text.marks(start));
    done = at;
  }
  out.add(text, done);
}

// \n and the like, for those of the characters in `which`.
std::string short_escape(char32_t c, std::string_view which) {
  if (c >= 0x80 || which.find(static_cast<char>(c)) == which.npos) return {};
  return {'\\', c >= ' ' ? static_cast<char>(c) : "btnvfr"[c - '\b']};
}

void print_quoted(const MarkedText& text, TextBuilder& out) {
  const bool has_only_single =
      text.str().find('\'') != std::string::npos && text.str().find('"') == std::string::npos;
  const auto rule = [&](char32_t c) -> std::string {
    if (std::string known = short_escape(c, has_only_single ? "\\\n\r\t" : "\\\n\r\t'"); !known.empty())
      return known;
    const utf8proc_category_t category = utf8proc_category(c);
    if (c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) return {};
    const uint32_t code = c;
    return c < 0x100     ? fmt::format("\\x{:02x}", code)
           : c < 0x10000 ? fmt::format("\\u{:04x}", code)
                         : fmt::format("\\U{:08x}", code);
  };
  const std::string_view quote = has_only_single ? "\"" : "'";
  add_escaped(text, rule, out.add(quote));
  out.add(quote);
}

struct JsonWriter {
  bool ascii_only, sort_keys;
  std::optional<MarkedText> indent;
  MarkedText comma, colon;
  TextBuilder out;

  void write_string(const MarkedText& text) {
    const auto rule = [&](char32_t c) -> std::string {
      if (std::string known = short_escape(c, "\"\\\b\t\n\f\r"); !known.empty()) return known;
      if (c >= ' ' && (c < 0x7F || !ascii_only)) return {};
      const uint32_t code = c;
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    };
    add_escaped(text, rule, out.add("\""));
    out.add("\"");
  }

  void new_line(int level) {
    if (!indent) return;
    out.add("\n");
    for (int i = 0; i < level; ++i) out.add(*indent);
  }

  void write_key(const Value& key) {
    if (key.is(Kind::kString)) return write_string(key.text());
    if (!key.is_number() && !key.is(Kind::kNone)) key.fail_as_not("a key that JSON can hold");
    out.add("\"");
    write(key, 0);
    out.add("\"");
  }

  // It recurses no deeper than Value::kMaxDepth.
  void write(const Value& value, int level) {
    if (value.is(Kind::kString)) return write_string(value.text());
    if (value.is(Kind::kNone)) return void(out.add("null"));
    if (value.is(Kind::kBool)) return void(out.add(value.truth() ? "true" : "false"));
    if (value.is_number()) {
      if (std::isfinite(value.number())) return print(value, out);
      return void(out.add(std::isnan(value.number()) ? "NaN"
                          : value.number() > 0       ? "Infinity"
                                                     : "-Infinity"));
    }
    const bool is_dict = value.is(Kind::kDict);
    if (!is_dict && !value.is(Kind::kList) && !value.is(Kind::kTuple))
      value.fail_as_not("a value that JSON can hold");
    Values items = is_dict ? pairs_of(value) : value.items();
    if (is_dict && sort_keys)
      items = sorted(
          items, [](const Value& pair) { return pair.items()[0]; }, false);
    out.add(is_dict ? "{" : "[");
    for (const Value& item : items) {
      if (&item != items.data()) out.add(comma);
      new_line(level + 1);
      if (is_dict) {
        write_key(item.items()[0]);
        out.add(colon);
      }
      write(is_dict ? item.items()[1] : item, level + 1);
    }
    if (!items.empty()) new_line(level);
    out.add(is_dict ? "}" : "]");
  }
};

}  // namespace

void print(const Value& value, TextBuilder& out) {
  if (value.is(Kind::kString)) {
    out.add(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    print_repr(value, out);
  }
}

// It recurses no deeper than Value::kMaxDepth.
void print_repr(const Value& value, TextBuilder& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return void(out.add("Undefined"));
    case Kind::kNone:
      return void(out.add("None"));
    case Kind::kBool:
      return void(out.add(value.truth() ? "True" : "False"));
    case Kind::kInteger:
      return void(out.add(std::to_string(value.integer())));
    case Kind::kFloat:
      return void(out.add(spell_float(value.number())));
    case Kind::kString:
      print_quoted(value.text(), out.add(value.is_markup() ? "Markup(" : ""));
      return void(out.add(value.is_markup() ? ")" : ""));
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kDict:
      break;
    default:
      refuse("printing of the type", value.type());
  }
  const std::string_view brackets = value.is(Kind::kList) ? "[]" : value.is(Kind::kTuple) ? "()" : "{}";
  const Values& items = value.items();
  out.add(brackets.substr(0, 1));
  for (size_t i = 0; i < items.size(); ++i) {
    print_repr(items[i], out.add(i == 0 ? "" : value.is(Kind::kDict) && i % 2 == 1 ? ": " : ", "));
  }
  out.add(value.is(Kind::kTuple) && items.size() == 1 ? "," : "").add(brackets.substr(1));
}

Value to_string(const Value& value) {
  if (value.is(Kind::kString)) return value;
  TextBuilder out;
  print(value, out);
  return out.value();
}

Value escape(const Value& value) {
  if (value.is_markup()) return value;
  const auto rule = [](char32_t c) -> std::string {
    return c == '&'    ? "&amp;"
           : c == '<'  ? "&lt;"
           : c == '>'  ? "&gt;"
           : c == '"'  ? "&#34;"
           : c == '\'' ? "&#39;"
                       : "";
  };
  TextBuilder out;
  add_escaped(to_string(value).text(), rule, out);
  return out.value().as_markup();
}

Value to_json(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonWriter writer{.ascii_only = given[0] && given[0]->truth(), .sort_keys = given[3] && given[3]->truth()};
  if (given[1] && !given[1]->is(Kind::kNone)) writer.indent = indentation(*given[1]).text();
  writer.comma = MarkedText(writer.indent ? "," : ", ");
  writer.colon = MarkedText(": ");
  if (given[2] && !given[2]->is(Kind::kNone)) {
    const Value separators = given[2]->iterate();
    if (separators.items().size() != 2) fail_template("tojson needs two separators");
    writer.comma = separators.items()[0].text();
    writer.colon = separators.items()[1].text();
  }
  writer.write(value, 0);
  return writer.out.value();
}

Value format_with_percent(const Value& format, const Values& values) {
  if (format.is_markup()) refuse("formatting of text that is marked", "safe");
  const std::string_view text = format.str();
  TextBuilder out;
  size_t done = 0, used = 0;
  for (size_t at; (at = text.find('%', done)) != text.npos; done = at + 2) {
    const std::string_view code = text.substr(at, 2);
    out.add(format.text(), done, code == "%%" ? at + 1 : at);
    if (code == "%%") continue;
    if (code != "%s" && code != "%d" && code != "%r") refuse("format", text.substr(at));
    if (used == values.size()) fail_template("a format has too few values");
    const Value& value = values[used++];
    code == "%r" ? print_repr(value, out)
                 : print(code == "%d" ? Value::of_integer(value.integer()) : value, out);
  }
  if (used < values.size()) fail_template("a format has too many values");
  return out.add(format.text(), done).value();
}

Value format_with_braces(const Value& format, const Arguments& arguments) {
  const std::string_view text = format.str();
  spend_on_scan(text.size());
  TextBuilder out;
  size_t done = 0, used = 0;
  for (size_t at; (at = text.find_first_of("{}", done)) != text.npos;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    out.add(format.text(), done, at + doubled);
    const size_t end = doubled ? at + 1 : text.find('}', at);
    if (end == text.npos || end == at) fail_template("a format has an unmatched brace");
    done = end + 1;
    if (doubled) continue;
    const std::string_view field = text.substr(at + 1, end - at - 1);
    size_t index = field.empty() ? used++ : SIZE_MAX;
    const bool numbered =
        std::from_chars(field.data(), field.data() + field.size(), index).ptr == field.data() + field.size();
    const Value* value =
        numbered && index < arguments.positional.size() ? &arguments.positional[index] : nullptr;
    spend(arguments.named.size());
    for (const auto& [name, named] : arguments.named) {
      if (name == field) value = &named;
    }
    if (!value) refuse("format field", field);
    print(*value, out);
  }
  return out.add(format.text(), done).value();
}

}  // namespace npurt::text::jinja
