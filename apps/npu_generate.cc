// npu-generate: answers a prompt with a language model, or chats with it.
#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <optional>

#include "apps/commands.h"
#include "apps/common/json.h"
#include "apps/common/printable.h"
#include "apps/tasks/model_flags.h"
#include "apps/tasks/text_input.h"
#include "base/os/terminal.h"
#include "npurt_tasks.hpp"
#include "tasks/generate/decoder_loading.h"
#include "tasks/generate/generation_config.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt {
namespace {

struct GenerateFlags {
  ModelFlags model;
  std::string prompt;
  std::string prompt_file;
  std::string system;
  std::string variables;
  bool raw = false;
  bool json = false;
  int max_tokens = NPURT_MODEL_DEFAULT;
  int top_k = NPURT_MODEL_DEFAULT;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<uint64_t> seed;
  std::vector<std::string> stops;
  bool ignores_end = false;
};

// Wrong values are refused here, before the model is loaded.
npu::Sampling sampling_of(const GenerateFlags& flags) {
  const tasks::ReplySettings given{.temperature = flags.temperature.value_or(1),
                                   .top_p = flags.top_p.value_or(1),
                                   .min_p = flags.min_p.value_or(0),
                                   .repetition_penalty = flags.repetition_penalty.value_or(1),
                                   .stop_strings = flags.stops};
  check_usage([&] { tasks::check_reply_settings(given); });
  return {.max_tokens = flags.max_tokens,
          .temperature = flags.temperature.value_or(NPURT_MODEL_DEFAULT),
          .top_k = flags.top_k,
          .top_p = flags.top_p.value_or(NPURT_MODEL_DEFAULT),
          .min_p = flags.min_p.value_or(NPURT_MODEL_DEFAULT),
          .repetition_penalty = flags.repetition_penalty.value_or(NPURT_MODEL_DEFAULT),
          .seed = flags.seed.value_or(0),
          .has_seed = flags.seed.has_value(),
          .ignores_end = flags.ignores_end,
          .stop_strings = flags.stops};
}

npu::Generator load_generator(const ModelFlags& flags) {
  const auto load = [&](const std::string& file, const npurt_options* tied) {
    return flags.load(file, tied);
  };
  const tasks::LoadedDecoder decoder = tasks::load_decoder(flags.path, flags.options().get(), load);
  return npu::Generator(decoder.model.get(), decoder.folder.c_str());
}

std::string reply_json(const npurt_reply& reply) {
  const auto rate = [](size_t tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
  Json json;
  json["text"] = std::string(reply.text, reply.text_size);
  json["finish"] = npu::finish_name(reply.finish);
  json["prompt_tokens"] = std::vector(reply.prompt_tokens, reply.prompt_tokens + reply.prompt_token_count);
  json["tokens"] = std::vector(reply.tokens, reply.tokens + reply.token_count);
  json["reused_tokens"] = reply.reused_token_count;
  // The prompt's last run gives the first token.
  const bool has_tokens = reply.token_count > 0;
  json["prompt_tokens_per_s"] =
      has_tokens ? rate(reply.prompt_token_count - reply.reused_token_count, reply.prompt_seconds) : 0;
  json["tokens_per_s"] = has_tokens ? rate(reply.token_count - 1, reply.decode_seconds) : 0;
  return json_line(json);
}

void write_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail(ErrorCode::kIo, "cannot write to the standard output");
}

// While it lives, Ctrl-C cancels the chat's reply instead of ending the process.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(npurt_chat* chat) {
    chat_ = chat;
    before_ = std::signal(SIGINT, [](int /*signal*/) { npurt_chat_cancel(chat_); });
    if (before_ == SIG_IGN) std::signal(SIGINT, SIG_IGN);
  }
  ~CancelOnInterrupt() {
    std::signal(SIGINT, before_);
    chat_ = nullptr;
  }
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;

 private:
  static inline std::atomic<npurt_chat*> chat_;
  void (*before_)(int);
};

// What a reply has by the time that it fails is printed too.
void answer(npu::Chat& chat, const std::string& prompt, const npu::Sampling& sampling,
            const GenerateFlags& flags, bool is_cancellable) {
  flags.raw ? chat.start_text(prompt, sampling) : chat.send(prompt, sampling);
  try {
    // It ends before the answer's line does, so that a Ctrl-C after that line is not lost.
    std::optional<CancelOnInterrupt> cancelling;
    if (is_cancellable) cancelling.emplace(chat.get());
    chat.read([&](const std::string& piece) {
      if (!flags.json) write_now(printable_prose(piece));
    });
  } catch (const npu::Error&) {
    if (const npurt_reply reply = chat.reply(); reply.token_count > 0)
      write_now(flags.json ? reply_json(reply) : "\n");
    throw;
  }
  write_now(flags.json ? reply_json(chat.reply()) : "\n");
}

// Each line is a message. One that fails is reported, and the chat goes on.
bool converse(npu::Chat& chat, const npu::Sampling& sampling, const GenerateFlags& flags) {
  const auto tell_person = [is_watched = is_terminal(stdin)](const char* text) {
    if (is_watched) std::fputs(text, stderr);
  };
  tell_person("Ctrl-C cancels an answer, /clear starts afresh, and Ctrl-D leaves.\n");
  const size_t kept_messages = chat.message_count();
  bool all_succeeded = true;
  for (bool is_first = true;; is_first = false) {
    tell_person("> ");
    const std::optional<std::string> line = read_line(is_first);
    if (!line) break;
    if (line->empty()) continue;
    if (*line == "/clear") {
      chat.remove_messages(kept_messages, chat.message_count() - kept_messages);
      continue;
    }
    try {
      answer(chat, *line, sampling, flags, /*is_cancellable=*/true);
    } catch (const npu::Error& error) {
      fmt::print(stderr, "npu-generate: {}\n", printable_lines(error.what()));
      all_succeeded = false;
    }
  }
  tell_person("\n");
  return all_succeeded;
}

bool generate(const GenerateFlags& flags) {
  const npu::Sampling sampling = sampling_of(flags);
  text::require_utf8(flags.prompt, "the prompt");
  text::require_utf8(flags.system, "the system message");
  std::string prompt = flags.prompt;
  if (!flags.prompt_file.empty()) {
    prompt = read_text(flags.prompt_file);
    if (prompt.ends_with('\n')) prompt.pop_back();
    if (prompt.empty()) fail(kInvalid, "the prompt in '{}' is empty", flags.prompt_file);
  }
  npu::Chat chat(load_generator(flags.model));
  chat.set_variables(flags.variables);
  if (!flags.system.empty()) chat.add_message("system", flags.system);
  if (prompt.empty()) return converse(chat, sampling, flags);
  answer(chat, prompt, sampling, flags, /*is_cancellable=*/false);
  return true;
}

}  // namespace

int npu_generate(int argc, char** argv) {
  GenerateFlags flags;
  CommandLine command(
      "npu-generate",
      "Answers a prompt with a language model. Without one it chats: each line of the standard "
      "input is a message.\nSampling that no flag sets is as in the model's generation_config.json.",
      "  npu-generate SmolLM2-135M-Instruct\n"
      "  npu-generate model.gguf -p 'Why is the sky blue?' --temperature 0.7 --seed 1\n"
      "  npu-generate model.fb --raw -p 'Once upon a time' --max-tokens 50 --json\n"
      "  git diff | npu-generate model.fb --system 'Review this change.' -f -\n");
  command.text("-p,--prompt", "TEXT", flags.prompt, "One message from the user");
  command.text("-f,--prompt-file", "FILE", flags.prompt_file,
               "The same from a file, or with - from the standard input");
  command.text("--system", "TEXT", flags.system, "A system message");
  command.text("--variables", "JSON", flags.variables,
               "For the chat template, such as '{\"enable_thinking\": false}'");
  command.flag("--raw", flags.raw, "Continue the prompt's text, without the chat template");
  command.number("--max-tokens", "N", 0, flags.max_tokens, "The most tokens of an answer");
  command.real("--temperature", flags.temperature, "What the logits are divided by; 0 is greedy");
  command.number("--top-k", "K", 0, flags.top_k, "Draw from the K likeliest tokens; 0 is all");
  command.real("--top-p", flags.top_p, "Draw from the fewest tokens that have this probability together");
  command.real("--min-p", flags.min_p,
               "Draw from the tokens with this share of the likeliest one's probability");
  command.real("--repetition-penalty", flags.repetition_penalty, "Above 1, makes earlier tokens less likely");
  command.number("--seed", "N", flags.seed, "Draw the same tokens each time");
  command.repeated("--stop", "TEXT", flags.stops, "End an answer before this text; may be repeated");
  command.flag("--ignore-end", flags.ignores_end, "Go on past the model's own stop tokens");
  flags.model.add_to(command);
  command.text("--cache-type", "f32|f16|int8", flags.model.cache_type,
               "How a folder's or a GGUF file's KV cache is stored (default: f16 with quantised weights)");
  command.flag("--json", flags.json, "Print each answer as a line of JSON, with its tokens and speed");
  command.forbid_together("--prompt", "--prompt-file");
  command.forbid_together("--raw", "--system");
  command.forbid_together("--raw", "--variables");
  return command.run(argc, argv, [&] { return generate(flags); });
}

}  // namespace npurt
