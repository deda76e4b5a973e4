#include "tasks/transcribe/window_segments.h"

#include <algorithm>

#include "tasks/transcribe/whisper_settings.h"

namespace npurt::tasks {

WindowSegments cut_into_segments(std::span<const text::TokenId> tokens, text::TokenId first_timestamp,
                                 int64_t frames) {
  const auto is_timestamp = [&](text::TokenId token) { return token >= first_timestamp; };
  const auto frame_of = [&](text::TokenId token) {
    return std::max(token - first_timestamp, 0) * kFramesPerTimestamp;
  };
  WindowSegments result{.next_window = frames};
  size_t first = 0;
  const auto close_at = [&](size_t last) {
    result.segments.push_back(
        {frame_of(tokens[first]), frame_of(tokens[last]), tokens.subspan(first, last + 1 - first)});
    first = last + 1;
  };
  for (size_t at = 0; at + 1 < tokens.size(); ++at) {
    if (is_timestamp(tokens[at]) && is_timestamp(tokens[at + 1])) close_at(at);
  }
  if (result.segments.empty()) {
    const auto last = std::find_if(tokens.rbegin(), tokens.rend(), is_timestamp);
    const int64_t end = last == tokens.rend() ? 0 : frame_of(*last);
    result.segments.push_back({0, end > 0 ? end : frames, tokens});
  } else if (is_timestamp(tokens.back()) && !is_timestamp(tokens.rbegin()[1])) {
    // A closing timestamp that opens nothing says that the rest has no speech.
    close_at(tokens.size() - 1);
  } else if (result.segments.back().end > 0) {
    result.next_window = result.segments.back().end;
  }
  return result;
}

}  // namespace npurt::tasks
