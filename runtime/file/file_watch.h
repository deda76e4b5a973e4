// Notices that a mapped model file was changed in place. Its weights would then be other numbers, or be gone,
// and reading them would end the process.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "runtime/file/model_file_checksum.h"

namespace npurt {

class FileWatch {
 public:
  // The weights had those checksums at some time after `stamp` was taken.
  FileWatch(std::string path, std::shared_ptr<const MappedFile> file, const FileStamp& stamp,
            std::vector<WeightStorage> weights, std::vector<uint64_t> checksums);

  // Throws unless the weights are still those, and always once it has thrown. It costs a system call, and a
  // pass over the weights after each change of the file's stamp. Any thread may call it.
  void check() const;

 private:
  void trust(const FileStamp& stamp) const;

  std::string path_;
  std::shared_ptr<const MappedFile> file_;
  std::vector<WeightStorage> weights_;
  std::vector<uint64_t> checksums_;
  mutable std::atomic<int64_t> trusted_ns_ = INT64_MIN;
  mutable std::atomic<bool> has_changed_ = false;
};

}  // namespace npurt
