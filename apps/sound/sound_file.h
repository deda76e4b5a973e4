// A sound file of any format that libsndfile reads, as a transcriber takes it.
#pragma once

#include <sndfile.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "npurt_tasks.h"

namespace npurt {

class SoundFile {
 public:
  // "-" is the standard input.
  explicit SoundFile(std::string path);

  // It reads through this object, which must not move.
  npurt_sound sound();

  // In seconds, what has been read.
  double length() const { return static_cast<double>(frames_read_) / info_.samplerate; }
  // Once all has been read: the length that a WAV or AIFF file's header states, if the file ends before that.
  std::optional<double> unmet_length() const;

 private:
  bool open();
  bool open_as_stream(bool is_mpeg);
  bool leaves_sound_unread() const;
  npurt_status* failure(std::string_view cause) const;

  std::string path_;
  SF_INFO info_{};
  sf_count_t frames_read_ = 0;
  // What file_ reads, where it matters how far it gets. The sound starts at `start`.
  struct Stream {
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> bytes{nullptr, std::fclose};
    sf_count_t start = 0;
    sf_count_t size = 0;
    bool hides_end = false;
  } stream_;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

}  // namespace npurt
