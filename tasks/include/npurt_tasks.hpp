// A header-only C++11 wrapper of npurt_tasks.h, in the manner of npurt.hpp.
#ifndef NPURT_TASKS_HPP_
#define NPURT_TASKS_HPP_

#include <memory>
#include <string>
#include <vector>

#include "npurt.hpp"
#include "npurt_tasks.h"

namespace npu {

namespace detail {

template <typename Handle, void (*Release)(Handle*)>
struct FreeWith {
  void operator()(Handle* handle) const noexcept { Release(handle); }
};

template <typename Handle, void (*Release)(Handle*)>
using OwnedWith = std::unique_ptr<Handle, FreeWith<Handle, Release>>;

// Calls a function whose last parameter receives a new handle.
template <typename Handle, typename Create, typename... Arguments>
Handle* created(Create create, Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle));
  return handle;
}

}  // namespace detail

class Tokenizer {
 public:
  explicit Tokenizer(const std::string& path)
      : handle_(detail::created<npurt_tokenizer>(npurt_tokenizer_load, path.c_str())) {}
  static Tokenizer from_json(const std::string& json) {
    return Tokenizer(detail::created<npurt_tokenizer>(npurt_tokenizer_create, json.data(), json.size()));
  }

  std::vector<int32_t> encode(const std::string& text, uint32_t flags = 0) const {
    int32_t* tokens = nullptr;
    size_t count = 0;
    check(npurt_tokenizer_encode(get(), text.data(), text.size(), flags, &tokens, &count));
    const detail::OwnedWith<void, npurt_tasks_free> owned(tokens);
    return std::vector<int32_t>(tokens, tokens + count);
  }
  std::string decode(const std::vector<int32_t>& tokens, uint32_t flags = 0) const {
    char* text = nullptr;
    size_t size = 0;
    check(npurt_tokenizer_decode(get(), tokens.data(), tokens.size(), flags, &text, &size));
    const detail::OwnedWith<void, npurt_tasks_free> owned(text);
    return std::string(text, size);
  }

  npurt_tokenizer* get() const noexcept { return handle_.get(); }

 private:
  friend class Generator;
  explicit Tokenizer(npurt_tokenizer* handle) : handle_(handle) {}

  detail::OwnedWith<npurt_tokenizer, npurt_tokenizer_free> handle_;
};

class Generator {
 public:
  explicit Generator(const std::string& path, const Options& options = Options())
      : handle_(detail::created<npurt_generator>(npurt_generator_load, path.c_str(), options.get())) {}
  // For a loaded model, such as Model::get() gives.
  explicit Generator(const npurt_model* model, const char* folder = nullptr,
                     const Options& options = Options())
      : handle_(detail::created<npurt_generator>(npurt_generator_create, model, folder, options.get())) {}

  Tokenizer tokenizer() const {
    return Tokenizer(detail::created<npurt_tokenizer>(npurt_generator_get_tokenizer, get()));
  }
  int64_t context_length() const {
    int64_t length = 0;
    check(npurt_generator_get_context_length(get(), &length));
    return length;
  }

  npurt_generator* get() const noexcept { return handle_.get(); }

 private:
  detail::OwnedWith<npurt_generator, npurt_generator_free> handle_;
};

// npurt_sampling, which owns its lists.
struct Sampling {
  int64_t max_tokens = NPURT_MODEL_DEFAULT;
  double temperature = NPURT_MODEL_DEFAULT;
  int64_t top_k = NPURT_MODEL_DEFAULT;
  double top_p = NPURT_MODEL_DEFAULT;
  double min_p = NPURT_MODEL_DEFAULT;
  double repetition_penalty = NPURT_MODEL_DEFAULT;
  uint64_t seed = 0;
  bool has_seed = false;
  bool ignores_end = false;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> stop_tokens;
};

// "stop_token" for NPURT_FINISH_STOP_TOKEN and so on, and "" for NPURT_FINISH_NONE.
inline const char* finish_name(int32_t finish) {
  const char* const names[] = {"",          "stop_token",   "stop_string", "max_tokens",
                               "cancelled", "context_full", "error"};
  return finish >= 0 && finish <= NPURT_FINISH_ERROR ? names[finish] : "unknown";
}

struct Message {
  std::string role;
  std::string text;
};

class Chat {
 public:
  explicit Chat(const Generator& generator)
      : handle_(detail::created<npurt_chat>(npurt_chat_create, generator.get())) {}

  void add_message(const std::string& role, const std::string& text) {
    check(npurt_chat_add_message(get(), without_zeros(role), text.data(), text.size()));
  }
  void set_variables(const std::string& json) {
    check(npurt_chat_set_variables(get(), json.data(), json.size()));
  }
  size_t message_count() const {
    size_t count = 0;
    check(npurt_chat_message_count(get(), &count));
    return count;
  }
  Message message(size_t index) const {
    npurt_message found = NPURT_MESSAGE_INIT;
    check(npurt_chat_message(get(), index, &found));
    return Message{found.role, std::string(found.text, found.text_size)};
  }
  void remove_messages(size_t first, size_t count) { check(npurt_chat_remove_messages(get(), first, count)); }

  void start(const Sampling& sampling = Sampling()) { start_with(sampling, npurt_chat_start); }
  void start_text(const std::string& text, const Sampling& sampling = Sampling()) {
    start_with(sampling, npurt_chat_start_text, text.data(), text.size());
  }
  void start_tokens(const std::vector<int32_t>& tokens, const Sampling& sampling = Sampling()) {
    start_with(sampling, npurt_chat_start_tokens, tokens.data(), tokens.size());
  }
  // Adds a user's message and starts its reply. Where that fails, the chat is as it was.
  void send(const std::string& text, const Sampling& sampling = Sampling()) {
    add_message("user", text);
    try {
      start(sampling);
    } catch (...) {
      remove_messages(message_count() - 1, 1);
      throw;
    }
  }

  npurt_reply next() {
    npurt_reply described = NPURT_REPLY_INIT;
    check(npurt_chat_next(get(), &described));
    return described;
  }
  npurt_reply reply() const {
    npurt_reply described = NPURT_REPLY_INIT;
    check(npurt_chat_get_reply(get(), &described));
    return described;
  }
  // Reads the reply to its end, and calls `on_text` with each new piece, a std::string.
  template <typename OnText>
  std::string read(OnText on_text) {
    for (;;) {
      const npurt_reply now = next();
      if (now.new_text_size > 0)
        on_text(std::string(now.text + now.text_size - now.new_text_size, now.new_text_size));
      if (now.finish != NPURT_FINISH_NONE) return std::string(now.text, now.text_size);
    }
  }
  std::string read() {
    return read([](const std::string&) {});
  }
  void cancel() noexcept { npurt_chat_cancel(get()); }

  npurt_chat* get() const noexcept { return handle_.get(); }

 private:
  static const char* without_zeros(const std::string& text) {
    if (text.find('\0') != std::string::npos)
      throw Error(NPURT_INVALID_ARGUMENT, "a role or a stop string holds a null character");
    return text.c_str();
  }

  template <typename Start, typename... Prompt>
  void start_with(const Sampling& given, Start start_reply, Prompt... prompt) {
    std::vector<const char*> stops;
    for (const std::string& stop : given.stop_strings) stops.push_back(without_zeros(stop));
    npurt_sampling sampling = NPURT_SAMPLING_INIT;
    sampling.max_tokens = given.max_tokens;
    sampling.temperature = given.temperature;
    sampling.top_k = given.top_k;
    sampling.top_p = given.top_p;
    sampling.min_p = given.min_p;
    sampling.repetition_penalty = given.repetition_penalty;
    sampling.seed = given.seed;
    sampling.has_seed = given.has_seed;
    sampling.ignores_end = given.ignores_end;
    sampling.stop_strings = stops.data();
    sampling.stop_string_count = stops.size();
    sampling.stop_tokens = given.stop_tokens.data();
    sampling.stop_token_count = given.stop_tokens.size();
    check(start_reply(get(), prompt..., &sampling));
  }

  detail::OwnedWith<npurt_chat, npurt_chat_free> handle_;
};

class Embedder {
 public:
  explicit Embedder(const std::string& path, const Options& options = Options())
      : handle_(detail::created<npurt_embedder>(npurt_embedder_load, path.c_str(), options.get())) {}
  // For a loaded model, such as Model::get() gives.
  explicit Embedder(const npurt_model* model, const Options& options = Options())
      : handle_(detail::created<npurt_embedder>(npurt_embedder_create, model, options.get())) {}

  size_t width() const {
    size_t floats = 0;
    check(npurt_embedder_get_width(get(), &floats));
    return floats;
  }
  size_t max_tokens() const {
    size_t count = 0;
    check(npurt_embedder_get_max_tokens(get(), &count));
    return count;
  }
  const char* find_prompt(const std::string& name) const {
    const char* prompt = nullptr;
    check(npurt_embedder_find_prompt(get(), name.c_str(), &prompt));
    return prompt;
  }

  // A row of width() floats for each text. Without a prompt it takes the model's default.
  std::vector<float> embed(const std::vector<std::string>& texts, const char* prompt = nullptr) {
    std::vector<const char*> starts;
    std::vector<size_t> sizes;
    for (const std::string& text : texts) {
      starts.push_back(text.data());
      sizes.push_back(text.size());
    }
    std::vector<float> rows(texts.size() * width());
    check(npurt_embedder_embed(get(), starts.data(), sizes.data(), texts.size(), prompt, rows.data(),
                               rows.size(), nullptr));
    return rows;
  }

  npurt_embedder* get() const noexcept { return handle_.get(); }

 private:
  detail::OwnedWith<npurt_embedder, npurt_embedder_free> handle_;
};

// npurt_segment, which owns its text.
struct Segment {
  double start = 0;
  double end = 0;
  std::string text;
  std::vector<int32_t> tokens;
  std::string language;
};

// Describes interleaved samples, which must outlast the transcription.
inline npurt_sound sound(const float* samples, size_t frames, int32_t sample_rate, int32_t channels = 1) {
  npurt_sound described = NPURT_SOUND_INIT;
  described.sample_rate = sample_rate;
  described.channels = channels;
  described.samples = samples;
  described.frames = frames;
  return described;
}

class Transcriber {
 public:
  explicit Transcriber(const std::string& path, const Options& options = Options())
      : handle_(detail::created<npurt_transcriber>(npurt_transcriber_load, path.c_str(), options.get())) {}
  // For a loaded model, such as Model::get() gives.
  explicit Transcriber(const npurt_model* model, const Options& options = Options())
      : handle_(detail::created<npurt_transcriber>(npurt_transcriber_create, model, options.get())) {}

  // An empty language is detected.
  void start(const npurt_sound& heard, const std::string& language = "", uint32_t flags = 0) {
    check(npurt_transcriber_start(get(), &heard, language.c_str(), flags));
  }
  // False after the last segment, when only the language is set.
  bool next(Segment& segment) {
    npurt_segment found = NPURT_SEGMENT_INIT;
    check(npurt_transcriber_next(get(), &found));
    segment.start = found.start;
    segment.end = found.end;
    segment.text.assign(found.text, found.text + found.text_size);
    segment.tokens.assign(found.tokens, found.tokens + found.token_count);
    segment.language = found.language;
    return found.text != nullptr;
  }
  std::vector<Segment> transcribe(const npurt_sound& heard, const std::string& language = "",
                                  uint32_t flags = 0) {
    start(heard, language, flags);
    std::vector<Segment> segments;
    for (Segment segment; next(segment);) segments.push_back(segment);
    return segments;
  }
  void cancel() noexcept { npurt_transcriber_cancel(get()); }

  npurt_transcriber* get() const noexcept { return handle_.get(); }

 private:
  detail::OwnedWith<npurt_transcriber, npurt_transcriber_free> handle_;
};

}  // namespace npu

#endif  // NPURT_TASKS_HPP_
