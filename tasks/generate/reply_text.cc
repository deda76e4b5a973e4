#include "tasks/generate/reply_text.h"

#include <algorithm>
#include <utility>

namespace npurt::tasks {

ReplyText::ReplyText(const text::Tokenizer& tokenizer, std::span<const text::TokenId> continued,
                     std::span<const std::string> stop_strings)
    : decoder_(tokenizer), stop_strings_(stop_strings) {
  if (!continued.empty()) decoder_.skip(continued);
}

void ReplyText::add(std::string_view piece) {
  if (has_stopped_) return;
  held_ += piece;
  size_t end = held_.size();
  for (const std::string& stop : stop_strings_) end = std::min(end, held_.find(stop));
  has_stopped_ = end < held_.size();
  const auto may_start_stop = [&](size_t at) {
    const std::string_view rest = std::string_view(held_).substr(at);
    return std::ranges::any_of(stop_strings_,
                               [&](const std::string& stop) { return stop.starts_with(rest); });
  };
  if (!has_stopped_) {
    end = 0;
    while (end < held_.size() && !may_start_stop(end)) ++end;
  }
  shown_.append(held_, 0, end);
  held_.erase(0, has_stopped_ ? std::string::npos : end);
}

void ReplyText::finish() {
  add(decoder_.finish());
  shown_ += std::exchange(held_, {});
}

}  // namespace npurt::tasks
