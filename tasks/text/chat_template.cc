#include "tasks/text/chat_template.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "base/function_ref.h"
#include "tasks/text/jinja/template.h"
#include "tasks/text/json.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

using jinja::Value;

// A second or so, and more for long conversations. Some public templates pass over all messages for each of
// them.
jinja::Limits chat_limits(size_t input_bytes) {
  return {.steps = 30'000'000 + 64 * input_bytes, .bytes = (size_t{128} << 20) + 256 * input_bytes};
}

constexpr Marks kUntrusted = kFromMessage | kFromOutside;

// The model's own turns hold markers such as <think>, which must come back as the tokens that it wrote.
Marks marks_of_role(std::string_view role) { return role == "assistant" ? kFromMessage : kUntrusted; }

// The literals, once with each role between them, since some templates write '<|' + message['role'] + '|>'.
std::string possible_text(const jinja::Template& parsed) {
  const std::vector<std::string_view> literals = parsed.literals();
  std::string text;
  for (const std::string_view role : {"system", "user", "assistant", "tool"}) {
    for (const std::string_view literal : literals) {
      if (literal != "role") text.append(literal).append(role);
    }
  }
  return text;
}

// Templates make control tokens from a role, as in '<|' + role + '|>'. One that is a plain word is the
// program's own.
Value role_value(std::string_view role) {
  const bool is_word = std::all_of(role.begin(), role.end(), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  });
  return Value::of_text(role, is_word ? 0 : kUntrusted);
}

// As transformers prepares it: without null members, and with any reasoning under the two names that
// templates read.
Value message_value(Json json) {
  if (!json.is_object())
    fail(kInvalid, "each message must be a JSON object with a \"role\" and a \"content\"");
  const Marks marks = marks_of_role(json["role"].string());
  const Value given = jinja::from_json(json, marks);
  jinja::Values entries;
  std::optional<Value> reasoning;
  for (const std::string_view name : {"reasoning", "thinking", "reasoning_content"}) {
    if (!json[name].is_null()) reasoning = jinja::from_json(json[name], marks);
  }
  if (reasoning) set_entry(entries, Value::of_text("thinking"), *reasoning);
  for (const Value& pair : pairs_of(given)) {
    if (!pair.items()[1].is(Value::Kind::kNone)) set_entry(entries, pair.items()[0], pair.items()[1]);
  }
  if (reasoning) set_entry(entries, Value::of_text("reasoning_content"), *reasoning);
  set_entry(entries, Value::of_text("role"), role_value(json["role"].string()));
  return Value::of_items(std::move(entries), Value::Kind::kDict);
}

Value message_value(const Message& message, size_t index) {
  require_utf8(message.role, fmt::format("the role of message {}", index));
  require_utf8(message.content, fmt::format("message {}", index));
  return Value::of_items({Value::of_text("role"), role_value(message.role), Value::of_text("content"),
                          Value::of_text(message.content, marks_of_role(message.role))},
                         Value::Kind::kDict);
}

}  // namespace

struct ChatTemplate::Parts {
  struct Source {
    std::string text;
    mutable std::shared_ptr<const jinja::Template> parsed;
    mutable std::string possible_text;
  };
  struct Rendering {
    MarkedText text;
    const Source& source;

    // The template writes the special tokens itself.
    std::vector<TokenId> encode(const Tokenizer& tokenizer) && {
      return tokenizer.encode(
          std::move(text),
          {.add_special_tokens = false, .truncate = false, .template_text = source.possible_text});
    }
  };
  std::map<std::string, Source, std::less<>> templates;
  std::map<std::string, std::string, std::less<>> special_tokens;
  mutable std::mutex parsing;

  // Each is a string, or an object with a "content".
  void read_special_tokens(Json object, bool replace) {
    for (Json member : object.members()) {
      const Json text = member.is_object() ? member["content"] : member;
      if (!member.key().ends_with("_token") || !text.is_string()) continue;
      if (replace || !special_tokens.contains(member.key()))
        special_tokens[std::string(member.key())] = text.string();
    }
  }

  void read_templates(Json json) {
    if (json.is_string()) {
      templates["default"].text = json.string();
    } else if (json.is_object()) {
      for (Json member : json.members()) templates[std::string(member.key())].text = member.string();
    } else {
      for (Json entry : json.elements())
        templates[std::string(entry["name"].string())].text = entry["template"].string();
    }
  }

  const Source& choose(bool has_tools) const {
    if (templates.empty()) {
      fail(ErrorCode::kUnsupported, "the model has no chat template, so it can only continue a raw prompt");
    }
    const auto found = templates.find(has_tools && templates.contains("tool_use") ? "tool_use" : "default");
    if (found == templates.end())
      fail(ErrorCode::kUnsupported, "none of the model's chat templates is named \"default\"");
    const Source& source = found->second;
    const std::lock_guard lock(parsing);
    if (source.parsed) return source;
    auto parsed = std::make_shared<jinja::Template>(source.text);
    source.possible_text = possible_text(*parsed);
    for (const auto& [name, text] : special_tokens) source.possible_text += text;
    source.parsed = std::move(parsed);
    return source;
  }

  Rendering render(size_t message_bytes, FunctionRef<jinja::Values()> messages,
                   const ChatOptions& options) const {
    const JsonDocument further(options.variables_json.empty() ? "{}" : options.variables_json,
                               "the text of the template's variables", kInvalid);
    const Source& chosen = choose(!further.root()["tools"].is_null());
    const jinja::Budget budget(chat_limits(message_bytes + options.variables_json.size()));
    jinja::Variables variables{{"tools", Value::none()}, {"documents", Value::none()}};
    for (const auto& [name, text] : special_tokens) variables[name] = Value::of_text(text);
    for (Json member : further.root().members()) {
      if (member.key() == "messages" || member.key() == "add_generation_prompt")
        fail(kInvalid, "the template's variable '{}' is set by the chat itself", member.key());
      variables[std::string(member.key())] =
          jinja::from_json(member, member.key().ends_with("_token") ? 0 : kUntrusted);
    }
    variables["add_generation_prompt"] = Value::of_bool(options.add_generation_prompt);
    variables["messages"] = Value::of_items(messages());
    if (!variables["messages"].truth()) fail(kInvalid, "a conversation needs at least one message");
    return {chosen.parsed->render(std::move(variables)), chosen};
  }

  Rendering render(std::span<const Message> messages, const ChatOptions& options) const {
    size_t bytes = 0;
    for (const Message& message : messages)
      bytes += sizeof message + message.role.size() + message.content.size();
    const auto values = [&] {
      jinja::Values all;
      for (const Message& message : messages) all.push_back(message_value(message, all.size()));
      return all;
    };
    return render(bytes, values, options);
  }

  Rendering render(std::string_view messages_json, const ChatOptions& options) const {
    const JsonDocument document(messages_json, "the list of messages", kInvalid);
    const auto values = [&] {
      jinja::Values all;
      for (Json message : document.root().elements()) all.push_back(message_value(message));
      return all;
    };
    return render(messages_json.size(), values, options);
  }
};

ChatTemplate::ChatTemplate(std::string_view tokenizer_config_json, std::string_view chat_template_jinja,
                           std::string_view special_tokens_map_json) {
  auto parts = std::make_unique<Parts>();
  const JsonDocument document(tokenizer_config_json.empty() ? "{}" : tokenizer_config_json,
                              "tokenizer_config.json");
  const Json config = document.root();
  parts->read_special_tokens(config, true);
  if (config["extra_special_tokens"].is_object())
    parts->read_special_tokens(config["extra_special_tokens"], true);
  if (!special_tokens_map_json.empty()) {
    // transformers prefers this file only beside a config of the older kind.
    parts->read_special_tokens(JsonDocument(special_tokens_map_json, "special_tokens_map.json").root(),
                               config["added_tokens_decoder"].is_null());
  }
  parts->read_templates(config["chat_template"]);
  // An editor's byte order mark is no part of the prompt.
  if (chat_template_jinja.starts_with("\xEF\xBB\xBF")) chat_template_jinja.remove_prefix(3);
  if (!chat_template_jinja.empty()) parts->templates["default"].text = chat_template_jinja;
  parts_ = std::move(parts);
}

ChatTemplate::~ChatTemplate() = default;

bool ChatTemplate::empty() const { return parts_->templates.empty(); }

std::string_view ChatTemplate::special_token(std::string_view name) const {
  const auto found = parts_->special_tokens.find(name);
  return found == parts_->special_tokens.end() ? std::string_view() : found->second;
}

std::string ChatTemplate::render(std::string_view messages_json, const ChatOptions& options) const {
  return parts_->render(messages_json, options).text.str();
}

std::vector<TokenId> ChatTemplate::encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                                          const ChatOptions& options) const {
  return parts_->render(messages, options).encode(tokenizer);
}

std::vector<TokenId> ChatTemplate::encode(const Tokenizer& tokenizer, std::string_view messages_json,
                                          const ChatOptions& options) const {
  return parts_->render(messages_json, options).encode(tokenizer);
}

}  // namespace npurt::text
