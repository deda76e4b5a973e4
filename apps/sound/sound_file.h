// A sound file of any format that libsndfile reads, as a transcriber takes it.
#pragma once

#include <sndfile.h>

#include <memory>
#include <string>

#include "npurt_tasks.h"

namespace npurt {

class SoundFile {
 public:
  // "-" is the standard input.
  explicit SoundFile(std::string path);

  // It reads through this object, which must not move.
  npurt_sound sound();

 private:
  bool open();
  npurt_status* failure(const char* cause) const;

  std::string path_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

}  // namespace npurt
