#include <algorithm>
#include <memory>

#include "tasks/c_api/boundary.h"
#include "tasks/transcribe/transcriber.h"

using npurt::non_null;
using npurt::tasks::status_of;

struct npurt_transcriber {
  npurt::tasks::Transcriber transcriber;
  std::optional<npurt::tasks::SpokenSegment> segment;  // The last that was described.
};

namespace npurt::tasks {
namespace {

Sound sound_of(const npurt_sound& given) {
  Sound sound{given.sample_rate, given.channels};
  const size_t channels = given.channels;
  if (given.read == nullptr) {
    if (given.frames != 0) non_null(given.samples, "sound->samples");
    const auto done = std::make_shared<size_t>(0);
    sound.read = [=](std::span<float> block) {
      const size_t count = std::min(block.size() / channels, given.frames - *done);
      std::copy_n(given.samples + *done * channels, count * channels, block.begin());
      *done += count;
      return count;
    };
    sound.rewind = [=] { *done = 0; };
    return sound;
  }
  sound.read = [=](std::span<float> block) {
    size_t count = 0;
    npu::check(given.read(given.context, block.data(), block.size() / channels, &count));
    return count;
  };
  if (given.rewind != nullptr) sound.rewind = [=] { npu::check(given.rewind(given.context)); };
  return sound;
}

}  // namespace
}  // namespace npurt::tasks

npurt_status* npurt_transcriber_create(const npurt_model* model, const npurt_options* options,
                                       npurt_transcriber** transcriber) {
  return status_of([&] {
    non_null(transcriber, "transcriber");
    *transcriber = new npurt_transcriber{{non_null(model, "model"), options}};
  });
}

npurt_status* npurt_transcriber_load(const char* path, const npurt_options* options,
                                     npurt_transcriber** transcriber) {
  npurt_model* model = nullptr;
  npurt_status* status = npurt_model_load(path, options, &model);
  if (status == nullptr) status = npurt_transcriber_create(model, options, transcriber);
  npurt_model_free(model);
  return status;
}

void npurt_transcriber_free(npurt_transcriber* transcriber) { delete transcriber; }

npurt_status* npurt_transcriber_start(npurt_transcriber* transcriber, const npurt_sound* sound,
                                      const char* language, uint32_t flags) {
  return status_of([&] {
    npurt::check_struct(non_null(sound, "sound"), sizeof *sound, "sound");
    if ((flags & ~uint32_t{NPURT_TRANSCRIBE_TO_ENGLISH | NPURT_TRANSCRIBE_NO_TIMESTAMPS}) != 0)
      npurt::fail(npurt::ErrorCode::kUnsupported, "`flags` has bits that this release lacks: {:#x}", flags);
    non_null(transcriber, "transcriber")
        ->transcriber.start(npurt::tasks::sound_of(*sound),
                            {.language = language != nullptr ? language : "",
                             .translates = (flags & NPURT_TRANSCRIBE_TO_ENGLISH) != 0,
                             .has_timestamps = (flags & NPURT_TRANSCRIBE_NO_TIMESTAMPS) == 0});
  });
}

npurt_status* npurt_transcriber_next(npurt_transcriber* transcriber, npurt_segment* segment) {
  return status_of([&] {
    npurt::check_struct_size(non_null(segment, "segment")->struct_size, sizeof *segment, "segment");
    non_null(transcriber, "transcriber");
    const auto& found = transcriber->segment = transcriber->transcriber.next();
    npurt_segment described = NPURT_SEGMENT_INIT;
    if (found) {
      described = {.start = found->start,
                   .end = found->end,
                   .text = found->text.c_str(),
                   .text_size = found->text.size(),
                   .tokens = found->tokens.data(),
                   .token_count = found->tokens.size()};
    }
    described.language = transcriber->transcriber.language().c_str();
    npurt::write_struct(segment, described, "segment");
  });
}

void npurt_transcriber_cancel(npurt_transcriber* transcriber) {
  if (transcriber != nullptr) transcriber->transcriber.cancel();
}
