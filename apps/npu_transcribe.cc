// npu-transcribe: writes down the speech in a sound file.
#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <optional>

#include "apps/commands.h"
#include "apps/common/printable.h"
#include "apps/sound/sound_file.h"
#include "apps/tasks/model_flags.h"
#include "importers/json.h"
#include "npurt_tasks.hpp"

namespace npurt {
namespace {

struct TranscribeFlags {
  ModelFlags model;
  std::string sound;
  std::string language;
  bool translates = false;
  bool no_timestamps = false;
  bool json = false;
};

std::string_view without_outer_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::string clock_text(double seconds) {
  const int64_t all = std::llround(1000 * seconds);
  return fmt::format("{:02}:{:02}:{:02}.{:03}", all / 3'600'000, all / 60'000 % 60, all / 1000 % 60,
                     all % 1000);
}

Json segment_json(const npu::Segment& segment) {
  Json tokens{.kind = Json::Kind::kList};
  for (const int32_t token : segment.tokens) tokens.append(Json::of_integer(token));
  Json json;
  json.set("start", Json::of_real(segment.start));
  json.set("end", Json::of_real(segment.end));
  json.set("text", Json::of_text(without_outer_spaces(segment.text)));
  json.set("tokens", std::move(tokens));
  return json;
}

bool transcribe_file(const TranscribeFlags& flags) {
  SoundFile file(flags.sound);
  npu::Transcriber transcriber(flags.model.load().get());
  transcriber.start(file.sound(), flags.language,
                    (flags.translates ? NPURT_TRANSCRIBE_TO_ENGLISH : 0) |
                        (flags.no_timestamps ? NPURT_TRANSCRIBE_NO_TIMESTAMPS : 0));
  std::string text;
  Json segments{.kind = Json::Kind::kList};
  npu::Segment segment;
  while (transcriber.next(segment)) {
    text += segment.text;
    if (flags.json) {
      segments.append(segment_json(segment));
      continue;
    }
    if (!flags.no_timestamps) fmt::print("[{} --> {}] ", clock_text(segment.start), clock_text(segment.end));
    fmt::print("{}\n", printable_prose(without_outer_spaces(segment.text)));
    std::fflush(stdout);
  }
  if (const std::optional<double> stated = file.unmet_length()) {
    fmt::print(stderr, "warning: '{}' is cut short: it has {:.2f} s of the {:.2f} s that its header states\n",
               printable(flags.sound), file.length(), *stated);
  }
  if (text.empty()) fmt::print(stderr, "there is no speech in '{}'\n", printable(flags.sound));
  if (!flags.json) return true;
  Json report;
  report.set("text", Json::of_text(without_outer_spaces(text)));
  report.set("language", segment.language.empty() ? Json() : Json::of_text(segment.language));
  report.set("segments", std::move(segments));
  fmt::print("{}\n", json_text(report));
  return true;
}

}  // namespace

int npu_transcribe(int argc, char** argv) {
  TranscribeFlags flags;
  CommandLine command("npu-transcribe", "Writes down the speech in a sound file, with a Whisper model.",
                      "  npu-transcribe whisper-tiny talk.mp3\n"
                      "  npu-transcribe whisper.fb talk.wav --language de --json\n");
  flags.model.add_to(command);
  command.required("audio", "AUDIO", flags.sound,
                   "WAV, FLAC, MP3, Ogg or the like, of any rate and channels; - is the standard input");
  command.text("--language", "CODE", flags.language, "Such as en or de; by default it is detected");
  command.flag("--translate", flags.translates, "Write it in English");
  command.flag("--no-timestamps", flags.no_timestamps,
               "Ask the model for the text alone, in windows of 30 s");
  command.flag("--json", flags.json, "Print the text, the language and the segments as JSON");
  return command.run(argc, argv, [&] { return transcribe_file(flags); });
}

}  // namespace npurt
