// What a Whisper model's configs say of its sound and its tokens.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/json.h"
#include "tasks/text/tokenizer.h"

namespace npurt::tasks {

// A frame is one column of the spectrogram.
struct Framing {
  // A window's samples reach half a frame before its first frame's middle, and beyond its last one's.
  int64_t window_samples() const { return (window_frames - 1) * hop + frame_samples; }
  double seconds(int64_t frames) const {
    return static_cast<double>(frames * hop) / static_cast<double>(sample_rate);
  }

  int64_t sample_rate;
  int64_t hop;
  int64_t frame_samples;
  int64_t window_frames;
};

// Timestamps count the encoder's positions, and its second convolution has this stride.
inline constexpr int64_t kFramesPerTimestamp = 2;

struct WhisperSettings {
  WhisperSettings(text::Json config, text::Json preprocessor, text::Json generation);

  text::TokenId no_speech() const { return no_timestamps - 1; }
  text::TokenId first_timestamp() const { return no_timestamps + 1; }

  Framing framing;
  int64_t vocabulary;
  int64_t positions;  // Of the decoder, for the prompt and the text together.
  int64_t most_new_tokens;
  text::TokenId start;
  text::TokenId end;  // Those below it are text.
  text::TokenId no_timestamps;
  int64_t latest_first_timestamp;
  std::vector<text::TokenId> suppressed;
  std::vector<text::TokenId> suppressed_first;
  // A model of English alone has neither of these.
  std::map<std::string, text::TokenId, std::less<>> languages;  // By code, such as "en".
  std::map<std::string, text::TokenId, std::less<>> tasks;
  std::string language;  // Empty where it is to be detected.
  std::string task = "transcribe";
  double no_speech_threshold = 0.6;
  double log_probability_threshold = -1;
};

}  // namespace npurt::tasks
