#include "runtime/file/file_watch.h"

#include "base/error.h"

namespace npurt {

FileWatch::FileWatch(std::string path, std::shared_ptr<const MappedFile> file, const FileStamp& stamp,
                     std::vector<WeightStorage> weights, std::vector<uint64_t> checksums)
    : path_(std::move(path)),
      file_(std::move(file)),
      weights_(std::move(weights)),
      checksums_(std::move(checksums)) {
  trust(stamp);
}

void FileWatch::trust(const FileStamp& stamp) const {
  if (!stamp.may_miss_writes) trusted_ns_ = stamp.changed_ns;
}

void FileWatch::check() const {
  const auto is_whole = [&](const FileStamp& stamp) {
    return !has_changed_ && stamp.bytes >= std::ssize(file_->bytes());
  };
  if (const FileStamp now = file_->peek_stamp(); is_whole(now) && now.changed_ns == trusted_ns_) return;
  if (const FileStamp stamp = file_->stamp(); is_whole(stamp)) {
    // Renaming a new file over this one changes its stamp too, as does touching it.
    if (weight_checksums(weights_, 1, file_.get()) == checksums_) return trust(stamp);
  }
  // Plans may hold what was computed from the other weights, so it is no help to put the old ones back.
  has_changed_ = true;
  fail(ErrorCode::kIo,
       "'{}' was changed in place while it was loaded, or was damaged and loaded unchecked; load it again, "
       "and replace a model that is in use by "
       "renaming a new file over it",
       path_);
}

}  // namespace npurt
