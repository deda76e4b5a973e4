// Uninitialised heap memory that starts on a cache line. It is charged to the current MemoryBudget, if any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace npurt {

class MemoryBudget;

inline constexpr int64_t kAlignment = 64;

class AlignedBuffer {
 public:
  AlignedBuffer() = default;
  explicit AlignedBuffer(int64_t bytes) { reserve(bytes); }

  // Makes room for `bytes`. Growing drops the contents, and frees before it allocates so that the
  // old and the new block never count toward peak memory together.
  void reserve(int64_t bytes);

  std::byte* data() const { return data_.get(); }
  int64_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Release {
    int64_t bytes;
    std::shared_ptr<MemoryBudget> budget;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Release> data_{nullptr, Release{0, nullptr}};
};

}  // namespace npurt
