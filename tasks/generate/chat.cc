#include "tasks/generate/chat.h"

#include <mutex>
#include <utility>

#include "base/error.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::tasks {

void Chat::check_is_idle() const {
  if (reply_ && seen_.finish == NPURT_FINISH_NONE)
    fail(kInvalid, "the chat's reply is still in progress; read it to its end, after a cancel if need be");
}

void Chat::check_has_reply() const {
  if (!reply_) fail(kInvalid, "the chat has no reply; start one first");
}

void Chat::add_message(std::string_view role, std::string_view content) {
  check_is_idle();
  text::require_utf8(role, "the role");
  text::require_utf8(content, "the message");
  messages_.push_back({std::string(role), std::string(content)});
}

void Chat::remove_messages(size_t first, size_t count) {
  check_is_idle();
  if (first > messages_.size() || count > messages_.size() - first)
    fail(kInvalid, "cannot remove {} messages from number {} on: the chat has {}", count, first,
         messages_.size());
  const auto begin = messages_.begin() + static_cast<std::ptrdiff_t>(first);
  messages_.erase(begin, begin + static_cast<std::ptrdiff_t>(count));
}

void Chat::set_variables(std::string_view json) {
  check_is_idle();
  if (!json.empty() && !text::JsonDocument(json, "the template's variables", kInvalid).root().is_object())
    fail(kInvalid, "the template's variables must be a JSON object");
  variables_ = json;
}

void Chat::answer(const npurt_sampling& sampling) {
  if (generator_->chat_template.empty()) {
    fail(ErrorCode::kUnsupported,
         "the model has no chat template, which a folder keeps in tokenizer_config.json or "
         "chat_template.jinja, "
         "so it can only continue raw text (npu-generate --raw)");
  }
  if (messages_.empty()) fail(kInvalid, "the chat has no message to answer");
  start(generator_->chat_template.encode(*generator_->tokenizer, messages_, {.variables_json = variables_}),
        /*is_answer=*/true, sampling);
}

void Chat::continue_text(std::string_view prompt, const npurt_sampling& sampling) {
  text::require_utf8(prompt, "the prompt");
  continue_tokens(generator_->tokenizer->encode(prompt, {.truncate = false}), sampling);
}

void Chat::continue_tokens(std::vector<TokenId> prompt, const npurt_sampling& sampling) {
  start(std::move(prompt), /*is_answer=*/false, sampling);
}

void Chat::start(std::vector<TokenId> prompt, bool is_answer, const npurt_sampling& sampling) {
  check_is_idle();
  Generator& generator = *generator_;
  const int64_t vocabulary = generator.scheduler.vocabulary_size();
  for (const TokenId token : prompt) {
    if (token < 0 || (vocabulary >= 0 && token >= vocabulary))
      fail(kInvalid, "the prompt has the token {}, which is not in the model's vocabulary", token);
  }
  Seen seen{.prompt = prompt, .is_answer = is_answer};
  auto reply = std::make_shared<Reply>(std::move(prompt), !is_answer,
                                       generator.config.with(sampling, *generator.tokenizer),
                                       generator.config.context_length, *generator.tokenizer);
  reply->cache = cache_;
  reply->interrupt = interrupt_;
  interrupt_->is_raised = false;
  const std::lock_guard lock(generator.mutex);
  generator.scheduler.add(reply);
  reply_ = std::move(reply);
  seen_ = std::move(seen);
}

void Chat::catch_up() {
  const std::lock_guard lock(generator_->mutex);
  const Reply& reply = *reply_;
  if (reply.finish() == NPURT_FINISH_NONE && !interrupt_->is_raised &&
      reply.generated().size() == seen_.tokens.size())
    generator_->scheduler.step();
  generator_->scheduler.drop_ended();

  const std::span<const TokenId> tokens = reply.generated().subspan(seen_.tokens.size());
  const std::string_view text = std::string_view(reply.text()).substr(seen_.text.size());
  seen_.tokens.insert(seen_.tokens.end(), tokens.begin(), tokens.end());
  seen_.counts = reply.counts;
  // A failure waits for the next call, as the call that reports it delivers nothing.
  const bool ends = reply.finish() != NPURT_FINISH_NONE && (!reply.error() || text.empty());
  seen_.text.reserve(reply.text().capacity());
  if (ends && seen_.is_answer) messages_.push_back({"assistant", reply.text()});
  seen_.text += text;
  seen_.new_text_size = text.size();
  if (ends) seen_.finish = reply.finish();
}

void Chat::next() {
  check_has_reply();
  seen_.new_text_size = 0;
  if (seen_.finish == NPURT_FINISH_NONE) catch_up();
  // No step touches a reply that has ended.
  if (seen_.finish != NPURT_FINISH_NONE && reply_->error()) std::rethrow_exception(reply_->error());
}

npurt_reply Chat::describe() const {
  check_has_reply();
  return {.finish = seen_.finish,
          .text = seen_.text.c_str(),
          .text_size = seen_.text.size(),
          .new_text_size = seen_.new_text_size,
          .tokens = seen_.tokens.data(),
          .token_count = seen_.tokens.size(),
          .prompt_tokens = seen_.prompt.data(),
          .prompt_token_count = seen_.prompt.size(),
          .reused_token_count = seen_.counts.reused_tokens,
          .batched_token_count = seen_.counts.batched_tokens,
          .prompt_seconds = seen_.counts.prompt_seconds,
          .decode_seconds = seen_.counts.decode_seconds};
}

}  // namespace npurt::tasks
