// One conversation: its messages, its cache, and its own copy of the reply, which other threads' steps move
// on.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tasks/generate/generator.h"

namespace npurt::tasks {

class Chat {
 public:
  explicit Chat(std::shared_ptr<Generator> generator) : generator_(std::move(generator)) {}
  // It never waits for another thread's step.
  ~Chat() { cancel(); }
  Chat(const Chat&) = delete;
  Chat& operator=(const Chat&) = delete;

  const std::vector<text::Message>& messages() const { return messages_; }
  void add_message(std::string_view role, std::string_view content);
  void remove_messages(size_t first, size_t count);
  void set_variables(std::string_view json);

  void answer(const npurt_sampling& sampling);
  void continue_text(std::string_view prompt, const npurt_sampling& sampling);
  void continue_tokens(std::vector<TokenId> prompt, const npurt_sampling& sampling);

  // As npurt_chat_next.
  void next();
  npurt_reply describe() const;
  void cancel() noexcept { interrupt_->raise(); }

 private:
  // The reply as the caller has seen it.
  struct Seen {
    int32_t finish = NPURT_FINISH_NONE;
    std::string text;
    size_t new_text_size = 0;
    std::vector<TokenId> prompt;
    std::vector<TokenId> tokens;
    ReplyCounts counts;
    bool is_answer = false;
  };

  void check_is_idle() const;
  void check_has_reply() const;
  void start(std::vector<TokenId> prompt, bool is_answer, const npurt_sampling& sampling);
  void catch_up();

  std::shared_ptr<Generator> generator_;
  const SharedCache cache_ = std::make_shared<Cache>();
  const std::shared_ptr<Interrupt> interrupt_ = std::make_shared<Interrupt>();
  std::vector<text::Message> messages_;
  std::string variables_;
  std::shared_ptr<Reply> reply_;
  Seen seen_;
};

}  // namespace npurt::tasks
