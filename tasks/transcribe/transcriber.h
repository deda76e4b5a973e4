// Speech to text with Whisper: greedy decoding, window after window, as transformers' generate() does it.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/assets/assets.h"
#include "tasks/assets/model_session.h"
#include "tasks/transcribe/sound_windows.h"

namespace npurt::tasks {

struct TranscriptionRequest {
  std::string language;  // Empty for the model's own, or else to detect it.
  bool translates = false;
  bool has_timestamps = true;
};

struct SpokenSegment {
  double start;  // In seconds.
  double end;
  std::string text;
  std::vector<text::TokenId> tokens;  // With its timestamps.
};

class Transcriber {
 public:
  // `options` are a session's, and may be null.
  Transcriber(const npurt_model* model, const npurt_options* options);

  // It reads nothing yet, and ends an earlier transcription.
  void start(Sound sound, const TranscriptionRequest& request);
  // Empty at the end. A failure ends the transcription.
  std::optional<SpokenSegment> next();
  // Empty while no window has had speech, unless it was given.
  const std::string& language() const { return language_; }

  // From any thread. It lasts until the next start().
  void cancel() { npurt_session_cancel(session_.get()); }

 private:
  struct Decoded {
    std::vector<text::TokenId> tokens;
    std::string language;
  };

  Transcriber(const npurt_model* model, const npurt_options* options, const Assets& assets);
  void find_peak();
  void transcribe_window();
  // Empty where the window has no speech.
  std::optional<Decoded> decode_window();
  // With the window where `listens`. The last token's logits are left in logits_.
  void run(std::span<const text::TokenId> tokens, bool listens);

  WhisperSettings settings_;
  text::Tokenizer tokenizer_;
  ModelSession session_;

  Sound sound_;
  std::optional<SoundWindows> windows_;  // While there is more to hear.
  std::string language_;
  std::vector<text::TokenId> instructions_;  // The prompt's tokens after the language.
  bool has_timestamps_ = true;
  int64_t frame_ = 0;  // Where the next window starts.
  float peak_ = 0;
  int64_t position_ = 0;
  std::vector<float> logits_;
  std::deque<SpokenSegment> ready_;
};

}  // namespace npurt::tasks
