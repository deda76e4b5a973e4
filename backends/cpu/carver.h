// Cuts a worker's scratch memory into aligned arrays. Given no memory, it only counts the bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt::cpu {

class Carver {
 public:
  explicit Carver(std::byte* memory) : memory_(memory) {}

  template <typename T>
  T* take(int64_t count) {
    std::byte* start = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * int64_t{sizeof(T)}, kAlignment);
    return reinterpret_cast<T*>(start);
  }

  int64_t bytes() const { return used_; }

 private:
  std::byte* memory_;
  int64_t used_ = 0;
};

}  // namespace npurt::cpu
