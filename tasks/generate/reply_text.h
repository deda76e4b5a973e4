// Turns a reply's tokens into text that can be shown at once: whole characters, and no part of a stop string.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tasks/text/tokenizer.h"

namespace npurt::tasks {

class ReplyText {
 public:
  // `continued` is a prompt whose text the reply goes on with, or empty. It borrows the other two.
  ReplyText(const text::Tokenizer& tokenizer, std::span<const text::TokenId> continued,
            std::span<const std::string> stop_strings);

  void push(text::TokenId token) { add(decoder_.push(token)); }
  // Releases what was held back, which may complete a stop string too.
  void finish();

  const std::string& shown() const { return shown_; }
  bool has_stopped() const { return has_stopped_; }

 private:
  void add(std::string_view piece);

  text::StreamDecoder decoder_;
  std::span<const std::string> stop_strings_;
  std::string shown_;
  std::string held_;  // It may be the start of a stop string.
  bool has_stopped_ = false;
};

}  // namespace npurt::tasks
