// The left operand of a tile that cannot read it in place: a copy in scratch memory, in the order of use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/checked.h"

namespace npurt::cpu {

// A pipelined loop loads one step more of each operand than it multiplies.
inline constexpr int64_t kReadAheadBytes = 128;

// [tile of kRows][run][row][kRunBytes]
template <int64_t kRows, int64_t kRunBytes>
class RowTiles {
 public:
  static int64_t bytes(int64_t rows, int64_t row_bytes) {
    return round_up(rows, kRows) * round_up(row_bytes, kRunBytes) + kReadAheadBytes;
  }

  // The rows that fill up the last tile are zeros.
  RowTiles(std::byte* memory, int64_t rows, int64_t row_bytes)
      : memory_(memory), tile_bytes_(kRows * round_up(row_bytes, kRunBytes)) {
    if (rows % kRows != 0) std::memset(row(rows - rows % kRows), 0, tile_bytes_);
  }

  std::byte* row(uint64_t index) const {
    return memory_ + index / kRows * tile_bytes_ + index % kRows * kRunBytes;
  }

  // Writes kBytes at `offset` in a row, which is a multiple of them.
  template <int64_t kBytes>
  static void write(std::byte* row, uint64_t offset, const void* from) {
    constexpr int64_t kPiece = kBytes < kRunBytes ? kBytes : kRunBytes;
    std::byte* to = row + offset / kRunBytes * (kRows * kRunBytes) + offset % kRunBytes;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBytes / kPiece; ++i)
      std::memcpy(to + i * kRows * kRunBytes, static_cast<const std::byte*>(from) + i * kPiece, kPiece);
  }

 private:
  std::byte* memory_;
  int64_t tile_bytes_;
};

// Whether kLength offsets from `first` on are there, and consecutive.
template <int64_t kLength>
bool is_run(const int64_t* offsets, int64_t first, int64_t count) {
  if (first + kLength > count) return false;
  for (int64_t i = 1; i < kLength; ++i) {
    if (offsets[first + i] != offsets[first] + i) return false;
  }
  return true;
}

}  // namespace npurt::cpu
