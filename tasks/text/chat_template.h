// A model's chat template, which turns a conversation into the ids that transformers' apply_chat_template
// gives.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/tokenizer.h"

namespace npurt::text {

struct Message {
  std::string role;
  std::string content;
};

struct ChatOptions {
  bool add_generation_prompt = true;
  // Empty, or a JSON object of further variables for the template, such as "tools" or "enable_thinking".
  std::string_view variables_json;
};

// Immutable, so threads may share it. Failures are thrown as Error: kInvalidModel or kUnsupported for the
// template, and kInvalidArgument for the messages, and where the template calls raise_exception.
class ChatTemplate {
 public:
  // Any may be empty. The text of chat_template.jinja takes the place of the config's default template.
  // A template is parsed when it is first used, so one that is missing or faulty does not keep a model from
  // loading.
  ChatTemplate(std::string_view tokenizer_config_json, std::string_view chat_template_jinja,
               std::string_view special_tokens_map_json = {});
  ~ChatTemplate();

  // Whether the model has no template, so that render() and encode() fail.
  bool empty() const;
  // The text of the config's "eos_token", "bos_token" and so on, or nothing.
  std::string_view special_token(std::string_view name) const;

  // No text of a message becomes a special token, whatever the template does with it. Only the assistant's
  // may become another added token that the template spells.
  std::vector<TokenId> encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                              const ChatOptions& options = {}) const;
  // For a JSON list of messages, which may have further keys, such as "tool_calls".
  std::vector<TokenId> encode(const Tokenizer& tokenizer, std::string_view messages_json,
                              const ChatOptions& options = {}) const;

  std::string render(std::string_view messages_json, const ChatOptions& options = {}) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace npurt::text
