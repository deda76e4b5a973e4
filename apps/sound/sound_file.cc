#include "apps/sound/sound_file.h"

#include <filesystem>
#include <utility>

#include "base/error.h"

namespace npurt {

SoundFile::SoundFile(std::string path) : path_(std::move(path)) {
  if (open()) return;
  const auto refuse = [&](std::string_view cause) { fail(kInvalid, "cannot read '{}': {}", path_, cause); };
  std::error_code unknown;
  if (std::filesystem::is_directory(path_, unknown)) refuse("it is a folder");
  if (std::filesystem::file_size(path_, unknown) == 0) refuse("the file is empty");
  if (sf_error(nullptr) != SF_ERR_UNRECOGNISED_FORMAT) refuse(sf_strerror(nullptr));
  refuse(
      "it is not WAV, FLAC, MP3, Ogg, AIFF or another format of libsndfile's; convert it, as with "
      "`ffmpeg -i FILE sound.wav`");
}

bool SoundFile::open() {
  SF_INFO found{};
  file_.reset(sf_open(path_.c_str(), SFM_READ, &found));
  // The transcriber has made room for the channels that it was told of.
  if (!file_ || (info_.channels != 0 && found.channels != info_.channels)) return false;
  info_ = found;
  return true;
}

npurt_status* SoundFile::failure(const char* cause) const {
  return npurt_status_create(NPURT_IO_ERROR, fmt::format("cannot read '{}': {}", path_, cause).c_str());
}

npurt_sound SoundFile::sound() {
  npurt_sound sound = NPURT_SOUND_INIT;
  sound.sample_rate = info_.samplerate;
  sound.channels = info_.channels;
  sound.context = this;
  sound.read = [](void* context, float* samples, size_t capacity, size_t* count) -> npurt_status* {
    const auto* self = static_cast<SoundFile*>(context);
    SNDFILE* file = self->file_.get();
    *count = sf_readf_float(file, samples, static_cast<sf_count_t>(capacity));
    return sf_error(file) == SF_ERR_NO_ERROR ? nullptr : self->failure(sf_strerror(file));
  };
  // Not every decoder can seek.
  if (std::error_code unknown; path_ != "-" && std::filesystem::is_regular_file(path_, unknown)) {
    sound.rewind = [](void* context) -> npurt_status* {
      auto* self = static_cast<SoundFile*>(context);
      return self->open() ? nullptr : self->failure("it changed while it was read");
    };
  }
  return sound;
}

}  // namespace npurt
