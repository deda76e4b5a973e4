#include "tasks/text/jinja/template.h"

#include <unordered_map>
#include <utility>

#include "tasks/text/jinja/globals.h"
#include "tasks/text/jinja/interpreter.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {

// It recurses no deeper than JsonDocument::kMaxDepth.
Value from_json(Json json, Marks marks) {
  Values items;
  switch (json.kind()) {
    case Json::Kind::kNull:
      return Value::none();
    case Json::Kind::kBool:
      return Value::of_bool(json.boolean());
    case Json::Kind::kInteger:
      return Value::of_integer(json.integer());
    case Json::Kind::kFloat:
      return Value::of_float(json.number());
    case Json::Kind::kString:
      return Value::of_text(json.string(), marks);
    case Json::Kind::kArray:
      for (Json element : json.elements()) items.push_back(from_json(element, marks));
      return Value::of_items(std::move(items));
    case Json::Kind::kObject:
      break;
  }
  std::unordered_map<std::string_view, size_t> places;
  for (Json member : json.members()) {
    const auto [place, is_new] = places.emplace(member.key(), items.size() + 1);
    if (is_new) items.insert(items.end(), {Value::of_text(member.key(), marks), {}});
    items[place->second] = from_json(member, marks);
  }
  return Value::of_items(std::move(items), Kind::kDict);
}

Template::Template(std::string_view source) {
  if (source.size() > kLongestSource)
    fail(ErrorCode::kUnsupported, "the chat template is longer than {} bytes", kLongestSource);
  require_utf8(source, "the chat template", ErrorCode::kInvalidModel);
  int line = 1;
  try {
    syntax_ = parse(source, line);
  } catch (const Error& error) {
    fail(error.code(), "the chat template, line {}: {}", line, error.what());
  }
}

std::vector<std::string_view> Template::literals() const {
  std::vector<std::string_view> all;
  for (const Node& node : syntax_.nodes) {
    if (node.constant.is(Kind::kString)) all.push_back(node.constant.str());
  }
  return all;
}

MarkedText Template::render(Variables variables) const {
  Globals globals;
  globals.add_to(variables);
  int line = 1;
  try {
    return interpret(*syntax_.root, std::move(variables), line);
  } catch (const Error& error) {
    if (error.code() == kInvalid) throw;  // From raise_exception, which speaks of the messages.
    fail(error.code(), "the chat template, line {}: {}", line, error.what());
  }
}

}  // namespace npurt::text::jinja
