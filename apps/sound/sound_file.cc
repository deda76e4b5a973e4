#include "apps/sound/sound_file.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <utility>

#include "base/error.h"

namespace npurt {
namespace {

constexpr sf_count_t kLongestFrame = 4096;  // Of MPEG, in bytes.

// MP3 and Ogg files may be several joined together, and a recorder that is cut off leaves a length of 0.
bool may_end_early(const SF_INFO& info) {
  const int format = info.format & SF_FORMAT_TYPEMASK;
  return format == SF_FORMAT_MPEG || format == SF_FORMAT_OGG || info.frames == 0;
}

// A program that writes to a pipe states about 2 or 4 GiB: ffmpeg, SoX, arecord and GStreamer each their own.
bool is_placeholder_size(uint32_t bytes) {
  return bytes >= 0xfe00'0000 || (bytes >= 0x7e00'0000 && bytes <= 0x8100'0000);
}

// How much of a sound's bytes sf_current_byterate() surely accounts for.
double least_share_of_samples(const SF_INFO& info) {
  const int encoding = info.format & SF_FORMAT_SUBMASK;
  // Their blocks have headers.
  if (encoding == SF_FORMAT_IMA_ADPCM || encoding == SF_FORMAT_MS_ADPCM) return 0.875;
  // Those up to A-law have samples of a fixed size.
  return encoding <= SF_FORMAT_ALAW ? 1 : 0;
}

}  // namespace

SoundFile::SoundFile(std::string path) : path_(std::move(path)) {
  if (open()) return;
  const auto refuse = [&](std::string_view cause) { fail(kInvalid, "cannot read '{}': {}", path_, cause); };
  std::error_code unknown;
  if (std::filesystem::is_directory(path_, unknown)) refuse("it is a folder");
  if (std::filesystem::file_size(path_, unknown) == 0) refuse("the file is empty");
  if (info_.channels != 0) refuse("its start is damaged; `ffmpeg -i FILE sound.wav` may mend it");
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
  frames_read_ = 0;
  const int format = found.format & SF_FORMAT_TYPEMASK;
  std::error_code unknown;
  if (path_ == "-" || !std::filesystem::is_regular_file(path_, unknown)) return true;
  return !may_end_early(found) || open_as_stream(format == SF_FORMAT_MPEG);
}

// libsndfile stops at an MP3 file's estimated length, which a variable bit rate makes far too short. Without
// a seek to the end there is no estimate.
bool SoundFile::open_as_stream(bool is_mpeg) {
  SF_VIRTUAL_IO io{};
  io.get_filelen = [](void* self) {
    return static_cast<Stream*>(self)->size - static_cast<Stream*>(self)->start;
  };
  io.tell = [](void* self) -> sf_count_t {
    return std::ftell(static_cast<Stream*>(self)->bytes.get()) - static_cast<Stream*>(self)->start;
  };
  io.seek = [](sf_count_t offset, int whence, void* self) -> sf_count_t {
    const Stream& stream = *static_cast<Stream*>(self);
    if (whence == SEEK_END && stream.hides_end) return -1;
    if (std::fseek(stream.bytes.get(), offset + (whence == SEEK_SET ? stream.start : 0), whence) != 0)
      return -1;
    return std::ftell(stream.bytes.get()) - stream.start;
  };
  io.read = [](void* to, sf_count_t count, void* self) -> sf_count_t {
    return static_cast<sf_count_t>(std::fread(to, 1, count, static_cast<Stream*>(self)->bytes.get()));
  };
  file_.reset();
  stream_.bytes.reset(std::fopen(path_.c_str(), "rb"));
  std::error_code unknown;
  stream_.size = static_cast<sf_count_t>(std::filesystem::file_size(path_, unknown));
  stream_.hides_end = is_mpeg;
  // A recording of a broadcast starts within a frame.
  for (stream_.start = 0; stream_.bytes && stream_.start <= (is_mpeg ? kLongestFrame : 0); ++stream_.start) {
    SF_INFO found{};
    io.seek(0, SEEK_SET, &stream_);
    file_.reset(sf_open_virtual(&io, SFM_READ, &found, &stream_));
    if (file_ && found.channels == info_.channels && found.samplerate == info_.samplerate) return true;
  }
  return false;
}

// Once the decoder has ended. Tags and zeros may follow a sound.
bool SoundFile::leaves_sound_unread() const {
  std::FILE* bytes = path_ == "-" ? stdin : stream_.bytes.get();
  if (bytes == nullptr || !may_end_early(info_)) return false;
  std::string rest(2 * kLongestFrame, '\0');
  rest.resize(std::fread(rest.data(), 1, rest.size(), bytes));
  return rest.find("APETAGEX") == rest.npos && rest.find("LYRICSBEGIN") == rest.npos &&
         std::ranges::count_if(rest, [](char byte) { return byte != 0; }) > kLongestFrame / 2;
}

// libsndfile shortens info_.frames to what a file holds, but keeps the sizes that its chunks state.
std::optional<double> SoundFile::unmet_length() const {
  const int format = info_.format & SF_FORMAT_TYPEMASK;
  const bool is_wav = format == SF_FORMAT_WAV || format == SF_FORMAT_WAVEX;
  if (!is_wav && format != SF_FORMAT_AIFF) return std::nullopt;
  SF_CHUNK_INFO chunk =
      is_wav ? SF_CHUNK_INFO{.id = "data", .id_size = 4} : SF_CHUNK_INFO{.id = "SSND", .id_size = 4};
  const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(file_.get(), &chunk);
  const double byte_rate = sf_current_byterate(file_.get());
  if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR || byte_rate <= 0 ||
      is_placeholder_size(chunk.datalen))
    return std::nullopt;
  constexpr double kSlackSeconds = 0.01;  // Some writers count the header in.
  if (chunk.datalen * least_share_of_samples(info_) / byte_rate <= length() + kSlackSeconds)
    return std::nullopt;
  return chunk.datalen / byte_rate;
}

npurt_status* SoundFile::failure(std::string_view cause) const {
  return npurt_status_create(NPURT_IO_ERROR, fmt::format("cannot read '{}': {}", path_, cause).c_str());
}

npurt_sound SoundFile::sound() {
  npurt_sound sound = NPURT_SOUND_INIT;
  sound.sample_rate = info_.samplerate;
  sound.channels = info_.channels;
  sound.context = this;
  sound.read = [](void* context, float* samples, size_t capacity, size_t* count) -> npurt_status* {
    auto* self = static_cast<SoundFile*>(context);
    SNDFILE* file = self->file_.get();
    *count = sf_readf_float(file, samples, static_cast<sf_count_t>(capacity));
    self->frames_read_ += static_cast<sf_count_t>(*count);
    const bool has_failed = sf_error(file) != SF_ERR_NO_ERROR;
    if (!has_failed && (*count > 0 || !self->leaves_sound_unread())) return nullptr;
    return self->failure(
        fmt::format("at {:.1f} s: {}; `ffmpeg -i FILE sound.wav` may mend it", self->length(),
                    has_failed ? sf_strerror(file)
                               : "the file goes on after the sound's end, as when several are joined"));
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
