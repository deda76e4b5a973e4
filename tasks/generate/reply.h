// One reply in progress: its tokens, its text, and why it ends. It runs nothing itself.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <vector>

#include "tasks/generate/cache_pool.h"
#include "tasks/generate/reply_text.h"
#include "tasks/generate/sampler.h"

namespace npurt::tasks {

// Lets any thread or signal handler cancel a chat's reply, within a run too.
struct Interrupt {
  void raise() noexcept {
    is_raised = true;
    npurt_session_cancel(running);
  }

  std::atomic<bool> is_raised = false;
  std::atomic<npurt_session*> running = nullptr;  // One that runs for this reply alone.
};

struct ReplyCounts {
  size_t reused_tokens = 0;
  size_t batched_tokens = 0;
  double prompt_seconds = 0;
  double decode_seconds = 0;
};

class Reply {
 public:
  // With `continues`, its text goes on from the prompt's. It refuses a prompt that leaves no room.
  Reply(std::vector<TokenId> prompt, bool continues, ReplySettings settings, int64_t context_length,
        const text::Tokenizer& tokenizer);
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  // The prompt's, and then its own.
  std::span<const TokenId> tokens() const { return tokens_; }
  std::span<const TokenId> prompt() const { return tokens().first(prompt_size_); }
  std::span<const TokenId> generated() const { return tokens().subspan(prompt_size_); }
  const std::string& text() const { return text_.shown(); }
  int32_t finish() const { return finish_; }
  const std::exception_ptr& error() const { return error_; }

  Sampler& sampler() { return sampler_; }
  // By its next token, which may end it.
  void extend(TokenId token);
  void end(int32_t finish, std::exception_ptr error = nullptr) noexcept;

  // The chat's, until the reply ends.
  SharedCache cache;
  std::shared_ptr<Interrupt> interrupt;
  bool has_begun = false;  // Whether the cache holds a start of its tokens.
  ReplyCounts counts;

 private:
  std::vector<TokenId> tokens_;
  size_t prompt_size_;
  ReplySettings settings_;
  int64_t context_length_;
  Sampler sampler_;
  ReplyText text_;
  int32_t finish_ = NPURT_FINISH_NONE;
  std::exception_ptr error_;
};

}  // namespace npurt::tasks
