#include "tasks/transcribe/transcriber.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "tasks/transcribe/language_names.h"
#include "tasks/transcribe/silence.h"
#include "tasks/transcribe/token_rules.h"
#include "tasks/transcribe/window_segments.h"

namespace npurt::tasks {
namespace {

WhisperSettings settings_of(const Assets& assets) {
  assets.check_task("transcribe");
  if (!assets.metadata("npurt.task")) {
    fail(kInvalid,
         "the model is not a Whisper that npurt has imported; give its Hugging Face folder, with config.json "
         "and safetensors, or a .fb file that was converted from that");
  }
  const text::JsonDocument generation(assets.read("generation_config.json"), "generation_config.json");
  return {assets.json("config.json").root(), assets.json("preprocessor_config.json").root(),
          generation.root()};
}

void check_language(const WhisperSettings& settings, const std::string& code) {
  if (settings.languages.empty() ? code == "en" : settings.languages.contains(code)) return;
  std::string codes = settings.languages.empty() ? " en" : "";
  for (const auto& language : settings.languages) codes += " " + language.first;
  fail(kInvalid, "the model has no language '{}'; give one of these codes:{}", code, codes);
}

}  // namespace

Transcriber::Transcriber(const npurt_model* model, const npurt_options* options)
    : Transcriber(model, options, Assets(model, nullptr)) {}

Transcriber::Transcriber(const npurt_model* model, const npurt_options* options, const Assets& assets)
    : settings_(settings_of(assets)),
      tokenizer_(text::Tokenizer::DecodesOnly{}, assets.read("tokenizer.json")),
      session_(model, options) {
  if (std::cmp_not_equal(session_.last_size_of_input("audio"), settings_.framing.window_samples()))
    fail(ErrorCode::kInvalidModel, "the model's input 'audio' is not as long as its configs say");
  if (std::cmp_less(tokenizer_.size(), settings_.end))
    fail(ErrorCode::kInvalidModel,
         "tokenizer.json has fewer tokens than the model, so it is another model's");
}

void Transcriber::start(Sound sound, const TranscriptionRequest& request) {
  windows_.reset();
  ready_.clear();
  language_ = request.language.empty() ? settings_.language : request.language;
  if (!language_.empty()) check_language(settings_, language_ = language_code(language_));
  if (settings_.languages.empty()) language_ = "en";

  instructions_.clear();
  const std::string task = request.translates ? "translate" : settings_.task;
  if (const auto found = settings_.tasks.find(task); found != settings_.tasks.end()) {
    instructions_.push_back(found->second);
  } else if (task != "transcribe") {
    fail(kInvalid, "the model has no task '{}'", task);
  }
  has_timestamps_ = request.has_timestamps;
  if (!has_timestamps_) instructions_.push_back(settings_.no_timestamps);

  sound_ = std::move(sound);
  windows_.emplace(sound_, settings_.framing);
  frame_ = 0;
  peak_ = std::numeric_limits<float>::lowest();
  npurt_session_resume(session_.get());
}

std::optional<SpokenSegment> Transcriber::next() {
  try {
    if (windows_ && frame_ == 0) find_peak();
    while (windows_ && ready_.empty()) transcribe_window();
  } catch (...) {
    windows_.reset();
    ready_.clear();
    throw;
  }
  if (ready_.empty()) return std::nullopt;
  SpokenSegment segment = std::move(ready_.front());
  ready_.pop_front();
  return segment;
}

// transformers sets the spectrogram's floor by the whole sound's peak. One that cannot be read twice gets the
// peak so far.
void Transcriber::find_peak() {
  if (!sound_.rewind || !windows_->move_to(0) || windows_->is_one_window()) return;
  for (int64_t frame = 0; windows_->move_to(frame); frame += settings_.framing.window_frames) run({}, true);
  sound_.rewind();
  windows_.emplace(sound_, settings_.framing);
}

void Transcriber::transcribe_window() {
  if (!windows_->move_to(frame_)) return windows_.reset();
  const Framing& framing = settings_.framing;
  // In a window that is mostly silent, Whisper misses the speech or invents more.
  const size_t silence = leading_silence(windows_->heard(), framing.sample_rate);
  const int64_t silent_frames = static_cast<int64_t>(silence) / framing.hop;
  if (silence == windows_->heard().size() || 2 * silent_frames > framing.window_frames) {
    const int64_t lead = framing.window_frames / 60;
    frame_ += silence == windows_->heard().size() ? windows_->frames() : silent_frames - lead;
    return;
  }
  const std::optional<Decoded> decoded = decode_window();
  if (!decoded) {
    // Speech that starts late may have been too little to count, so the end is heard again.
    frame_ += std::min(windows_->frames(), framing.window_frames - framing.window_frames / 6);
    return;
  }
  language_ = decoded->language;
  const WindowSegments cut =
      cut_into_segments(decoded->tokens, settings_.first_timestamp(), windows_->frames());
  const auto seconds = [&](int64_t frame) {
    return std::min(framing.seconds(frame_ + frame), windows_->length());
  };
  for (const WindowSegments::Segment& segment : cut.segments) {
    std::vector<text::TokenId> words(segment.tokens.begin(), segment.tokens.end());
    std::erase_if(words, [&](text::TokenId token) { return token >= settings_.end; });
    if (words.empty()) continue;
    ready_.push_back({seconds(segment.start),
                      seconds(segment.end),
                      tokenizer_.decode(words),
                      {segment.tokens.begin(), segment.tokens.end()}});
  }
  frame_ += cut.next_window;
}

std::optional<Transcriber::Decoded> Transcriber::decode_window() {
  npu::check(npurt_session_reset_state(session_.get()));
  position_ = 0;
  run({&settings_.start, 1}, true);
  const bool is_doubtful =
      std::exp(log_probability(logits_, settings_.no_speech())) > settings_.no_speech_threshold;
  if (is_doubtful && is_steady(windows_->heard(), settings_.framing.sample_rate)) return std::nullopt;

  Decoded decoded{.language = language_};
  if (decoded.language.empty()) {
    const auto score = [&](const auto& language) { return logits_[language.second]; };
    decoded.language = std::ranges::max_element(settings_.languages, {}, score)->first;
  }
  std::vector<text::TokenId> prompt = instructions_;
  if (!settings_.languages.empty()) prompt.insert(prompt.begin(), settings_.languages.at(decoded.language));
  if (!prompt.empty()) run(prompt, false);

  const int64_t most = std::min(settings_.most_new_tokens, settings_.positions - position_);
  double log_probabilities = 0;
  int64_t count = 0;
  for (; count < most; ++count) {
    if (count > 0) run({&decoded.tokens.back(), 1}, false);
    suppress_tokens(settings_, decoded.tokens, logits_);
    if (has_timestamps_) apply_timestamp_rules(settings_, decoded.tokens, logits_);
    const text::TokenId token = likeliest_token(logits_);
    if (is_doubtful) log_probabilities += log_probability(logits_, token);
    if (token == settings_.end) break;
    decoded.tokens.push_back(token);
  }
  const auto scored = static_cast<double>(std::min(count + 1, most));
  if (is_doubtful && log_probabilities < settings_.log_probability_threshold * scored) return std::nullopt;
  return decoded;
}

void Transcriber::run(std::span<const text::TokenId> tokens, bool listens) {
  const Framing& framing = settings_.framing;
  const int64_t windows = listens ? 1 : 0;
  std::vector<int64_t> frame_mask(windows * windows_->frames(), 1);
  frame_mask.resize(windows * framing.window_frames);
  session_.set_input("audio", {windows, framing.window_samples()},
                     listens ? windows_->samples() : std::span<const float>());
  session_.set_input("frame_mask", {windows, framing.window_frames}, frame_mask);
  session_.set_input("known_peak", {windows, 1}, std::span<const float>(&peak_, windows));

  const std::vector<int64_t> ids(tokens.begin(), tokens.end());
  std::vector<int64_t> positions(ids.size());
  std::iota(positions.begin(), positions.end(), position_);
  session_.set_input("input_ids", {1, std::ssize(ids)}, ids);
  session_.set_input("position_ids", {1, std::ssize(ids)}, positions);
  session_.run();

  position_ += std::ssize(ids);
  if (listens) peak_ = session_.floats("peak", 1)[0];
  if (ids.empty()) return;
  const auto last = session_.floats("logits", ids.size() * settings_.vocabulary).last(settings_.vocabulary);
  logits_.assign(last.begin(), last.end());
}

}  // namespace npurt::tasks
