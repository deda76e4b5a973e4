// Runs one loop nest at memory speed, by cutting it into tiles that fit the first-level cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "formats/copy/loop_nest.h"
#include "formats/copy/transpose.h"

namespace npurt {

class StridedCopy {
 public:
  enum class Mode {
    kCopy,
    kStream,  // A copy that writes around the cache, for a target that would not fit in it.
    kZero,    // Reads no source.
  };

  StridedCopy(LoopNest nest, int64_t element_bytes, Mode mode);

  void run(const std::byte* source, std::byte* target, ThreadPool* pool) const;

 private:
  // A rectangle of units, with strides in bytes. Each turn of `rows` is one run of `row`.
  struct Tile {
    Loop row;
    Loop rows;
    const std::byte* source;
    std::byte* target;
    int64_t column = 0;  // The turn of row_ at which it starts.
  };

  void choose_tile_size();
  bool can_stream() const;
  // The width of the tile at `column`, with a line's worth of its neighbour.
  int64_t staged_width(int64_t column) const;
  Tile tile_at(int64_t index, const std::byte* source, std::byte* target) const;
  void run_tiles(int64_t first, int64_t end, const std::byte* source, std::byte* target) const;
  void copy(const Tile& tile) const;
  void stream(const Tile& tile) const;
  void zero(const Tile& tile) const;

  Mode mode_;
  int64_t unit_;  // The bytes that move as one: an element, or a short run that is dense on both sides.
  int64_t source_offset_;
  int64_t target_offset_;
  Loop row_;                 // The loop along which the target is densest.
  Loop rows_;                // Of the others, the one along which the source is densest.
  std::vector<Loop> outer_;  // Innermost first.
  int64_t tile_width_ = 1;   // Turns of row_.
  int64_t tile_height_ = 1;  // Turns of rows_.
  int64_t tiles_across_ = 1;
  int64_t tiles_down_ = 1;
  int64_t tiles_ = 1;
  TransposeFunction transpose_ = nullptr;  // Where a tile is a transposition of single elements.
};

}  // namespace npurt
