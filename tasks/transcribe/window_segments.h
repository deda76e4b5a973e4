// Cuts one window's tokens into segments at their timestamps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/text/tokenizer.h"

namespace npurt::tasks {

// Times are frames from the window's start.
struct WindowSegments {
  struct Segment {
    int64_t start;
    int64_t end;
    std::span<const text::TokenId> tokens;  // With its timestamps.
  };
  std::vector<Segment> segments;
  // Where the next window starts, which is after this one. Speech that the window's end cuts short is left to
  // it.
  int64_t next_window;
};

// `tokens` leaves out the prompt and the end token.
WindowSegments cut_into_segments(std::span<const text::TokenId> tokens, text::TokenId first_timestamp,
                                 int64_t frames);

}  // namespace npurt::tasks
