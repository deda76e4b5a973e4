#include "tasks/generate/reply.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace npurt::tasks {

Reply::Reply(std::vector<TokenId> prompt, bool continues, ReplySettings settings, int64_t context_length,
             const text::Tokenizer& tokenizer)
    : tokens_(std::move(prompt)),
      prompt_size_(tokens_.size()),
      settings_(std::move(settings)),
      context_length_(context_length),
      sampler_(settings_, prompt_size_),
      text_(tokenizer, tokens().first(continues ? prompt_size_ : 0), settings_.stop_strings) {
  const int64_t length = std::ssize(tokens_);
  if (length == 0) fail(kInvalid, "the prompt has no tokens, so there is nothing to continue");
  if (length >= context_length) {
    fail(kInvalid,
         "the context is full: the prompt has {} tokens, and the model takes {} with the reply; shorten the "
         "prompt or the conversation",
         length, context_length);
  }
  if (!settings_.max_new_tokens && settings_.max_length) {
    if (length >= *settings_.max_length) {
      fail(kInvalid, "the prompt has {} tokens, and the model's default max_length is {}; set max_tokens",
           length, *settings_.max_length);
    }
    settings_.max_new_tokens = *settings_.max_length - length;
  }
  if (settings_.max_new_tokens == 0) finish_ = NPURT_FINISH_MAX_TOKENS;
}

void Reply::extend(TokenId token) {
  tokens_.push_back(token);
  if (std::ranges::count(settings_.stop_tokens, token) > 0) return end(NPURT_FINISH_STOP_TOKEN);
  text_.push(token);
  if (text_.has_stopped()) return end(NPURT_FINISH_STOP_STRING);
  if (settings_.max_new_tokens == std::ssize(generated())) return end(NPURT_FINISH_MAX_TOKENS);
  if (std::ssize(tokens_) < context_length_) return;
  const std::string message = fmt::format(
      "the context is full: the reply was cut off after {} tokens, as the prompt has {} and the model takes "
      "{}; "
      "shorten the prompt or the conversation",
      generated().size(), prompt_size_, context_length_);
  end(NPURT_FINISH_CONTEXT_FULL, std::make_exception_ptr(Error(kInvalid, message)));
}

void Reply::end(int32_t finish, std::exception_ptr error) noexcept {
  finish_ = finish;
  error_ = std::move(error);
  cache.reset();
  try {
    text_.finish();
    if (text_.has_stopped() && !error_) finish_ = NPURT_FINISH_STOP_STRING;
  } catch (...) {
    finish_ = NPURT_FINISH_ERROR;
    error_ = std::current_exception();
  }
}

}  // namespace npurt::tasks
