#include "formats/copy/strided_copy.h"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLine = kAlignment;
// What a tile writes in one run. Longer runs gather from more places at once than the prefetcher follows.
constexpr int64_t kRunBytes = 4 * kLine;
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kStageBytes = 2 * kTileBytes;
constexpr int64_t kTaskBytes = 8 * kTileBytes;

int64_t bytes_to_line(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kLine);
}

// Spares the read that an ordinary store makes of each line. That works only for whole lines.
HWY_ATTR void stream_bytes(const std::byte* source, std::byte* target, int64_t bytes) {
  const int64_t head = std::min(bytes_to_line(target), bytes);
  const int64_t tail = head + (bytes - head) / kLine * kLine;
  if (head > 0) std::memcpy(target, source, head);
  const hn::Full128<uint8_t> d;
  for (int64_t line = head; line < tail; line += kLine) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kLine; i += 16) {
      hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(source + line + i)), d,
                 reinterpret_cast<uint8_t*>(target + line + i));
    }
  }
  if (tail < bytes) std::memcpy(target + tail, source + tail, bytes - tail);
}

// A `kUnit` of 0 stands for any size; the others turn memcpy into a few moves.
template <int64_t kUnit>
void copy_units(int64_t unit, Loop row, Loop rows, const std::byte* source, std::byte* target) {
  for (int64_t j = 0; j < rows.count; ++j) {
    const std::byte* from = source + j * rows.source_stride;
    std::byte* to = target + j * rows.target_stride;
    for (int64_t i = 0; i < row.count; ++i) {
      std::memcpy(to + i * row.target_stride, from + i * row.source_stride, kUnit > 0 ? kUnit : unit);
    }
  }
}

auto unit_copier(int64_t unit) {
  constexpr std::array kByLog2{copy_units<1>,  copy_units<2>,  copy_units<4>, copy_units<8>,
                               copy_units<16>, copy_units<32>, copy_units<64>};
  const auto bytes = static_cast<uint64_t>(unit);
  return std::has_single_bit(bytes) && bytes <= 64 ? kByLog2[std::countr_zero(bytes)] : copy_units<0>;
}

bool is_dense(const Loop& loop, int64_t unit) {
  return loop.source_stride == unit && loop.target_stride == unit;
}

}  // namespace

StridedCopy::StridedCopy(LoopNest nest, int64_t element_bytes, Mode mode)
    : mode_(mode),
      unit_(element_bytes),
      source_offset_(nest.source_offset * element_bytes),
      target_offset_(nest.target_offset * element_bytes),
      outer_(std::move(nest.loops)) {
  std::ranges::reverse(outer_);
  for (Loop& loop : outer_) loop = {loop.count, loop.source_stride * unit_, loop.target_stride * unit_};
  const auto take = [&](auto position) {
    if (position == outer_.end()) return Loop{1, unit_, unit_};
    const Loop loop = *position;
    outer_.erase(position);
    return loop;
  };
  row_ = take(outer_.begin());
  if (is_dense(row_, unit_) && row_.count * unit_ <= kRunBytes) {
    unit_ *= row_.count;
    row_ = take(outer_.begin());
  }
  rows_ = take(
      std::ranges::min_element(outer_, {}, [](const Loop& loop) { return std::abs(loop.source_stride); }));

  if (unit_ <= 8 && std::has_single_bit<uint64_t>(unit_) && row_.target_stride == unit_ &&
      rows_.source_stride == unit_ && row_.source_stride % unit_ == 0 && rows_.target_stride % unit_ == 0) {
    transpose_ = transpose_function(unit_);
  }
  choose_tile_size();
  if (mode_ == Mode::kStream && !can_stream()) mode_ = Mode::kCopy;
}

bool StridedCopy::can_stream() const {
  const bool long_runs = row_.count * unit_ >= kRunBytes || rows_.target_stride == row_.count * unit_;
  return row_.target_stride == unit_ && long_runs && staged_width(0) * tile_height_ * unit_ <= kStageBytes;
}

int64_t StridedCopy::staged_width(int64_t column) const {
  return std::min(tile_width_ + ceil_div(kLine, unit_), row_.count - column);
}

void StridedCopy::choose_tile_size() {
  const int64_t units = kTileBytes / unit_;
  const int64_t width = is_dense(row_, unit_) ? units : kRunBytes / unit_;
  tile_height_ = std::min(rows_.count, units / std::min(row_.count, width));
  const int64_t room = units / tile_height_;
  tile_width_ = row_.count <= room ? row_.count : static_cast<int64_t>(std::bit_floor<uint64_t>(room));
  tiles_across_ = ceil_div(row_.count, tile_width_);
  tiles_down_ = ceil_div(rows_.count, tile_height_);
  tiles_ = tiles_across_ * tiles_down_;
  for (const Loop& loop : outer_) tiles_ *= loop.count;
}

// Consecutive tiles go on along the source, whose reads the processor has to wait for.
StridedCopy::Tile StridedCopy::tile_at(int64_t index, const std::byte* source, std::byte* target) const {
  Tile tile{row_, rows_, source + source_offset_, target + target_offset_};
  const auto advance = [&](const Loop& loop, int64_t steps, int64_t turns_per_step) {
    const int64_t turn = index % steps * turns_per_step;
    index /= steps;
    tile.source += turn * loop.source_stride;
    tile.target += turn * loop.target_stride;
    return turn;
  };
  const bool across_first = std::abs(row_.source_stride) < std::abs(rows_.source_stride);
  if (across_first) tile.column = advance(row_, tiles_across_, tile_width_);
  tile.rows.count = std::min(tile_height_, rows_.count - advance(rows_, tiles_down_, tile_height_));
  if (!across_first) tile.column = advance(row_, tiles_across_, tile_width_);
  tile.row.count = std::min(tile_width_, row_.count - tile.column);
  for (const Loop& loop : outer_) advance(loop, loop.count, 1);
  return tile;
}

void StridedCopy::copy(const Tile& tile) const {
  const auto& [row, rows, source, target, column] = tile;
  if (is_dense(row, unit_)) {
    copy_units<0>(row.count * unit_, Loop{}, rows, source, target);
  } else if (transpose_ != nullptr) {
    transpose_(row.count, rows.count, source, row.source_stride / unit_, target, rows.target_stride / unit_);
  } else {
    unit_copier(unit_)(unit_, row, rows, source, target);
  }
}

// The tile is put together in cache first, so that each line of the target is written in one go. A line
// that straddles two tiles of a row belongs to the first: sharing such lines halved the speed.
void StridedCopy::stream(const Tile& tile) const {
  const bool whole_rows = tile.row.count == row_.count;
  const bool on_lines =
      bytes_to_line(tile.target) == 0 && (tile.rows.target_stride | tile.row.count * unit_) % kLine == 0;
  Loop row = tile.row;
  if (!on_lines) row.count = staged_width(tile.column);
  const int64_t staged = row.count * unit_;
  alignas(kLine) std::byte stage[kStageBytes];
  copy({row, {tile.rows.count, tile.rows.source_stride, staged}, tile.source, stage});

  if (whole_rows && tile.rows.target_stride == staged)
    return stream_bytes(stage, tile.target, tile.rows.count * staged);
  for (int64_t j = 0; j < tile.rows.count; ++j) {
    std::byte* target = tile.target + j * tile.rows.target_stride;
    const auto boundary = [&](int64_t at) { return std::min(at + bytes_to_line(target + at), staged); };
    const int64_t begin = tile.column == 0 ? 0 : boundary(0);
    stream_bytes(stage + j * staged + begin, target + begin, boundary(tile.row.count * unit_) - begin);
  }
}

void StridedCopy::zero(const Tile& tile) const {
  const int64_t together = tile.row.target_stride == unit_ ? tile.row.count : 1;
  for (int64_t j = 0; j < tile.rows.count; ++j) {
    for (int64_t i = 0; i < tile.row.count; i += together) {
      std::memset(tile.target + j * tile.rows.target_stride + i * tile.row.target_stride, 0,
                  together * unit_);
    }
  }
}

void StridedCopy::run_tiles(int64_t first, int64_t end, const std::byte* source, std::byte* target) const {
  for (int64_t index = first; index < end; ++index) {
    const Tile tile = tile_at(index, source, target);
    if (mode_ == Mode::kZero) {
      zero(tile);
    } else if (mode_ == Mode::kCopy) {
      copy(tile);
    } else {
      stream(tile);
    }
  }
  if (mode_ == Mode::kStream) hwy::FlushStream();
}

void StridedCopy::run(const std::byte* source, std::byte* target, ThreadPool* pool) const {
  if (mode_ == Mode::kZero) source = target;
  // A unit that moves by itself takes as long as a word does, however short it is.
  const int64_t cost = is_dense(row_, unit_) ? unit_ : std::max<int64_t>(unit_, 8);
  const int64_t per_task = kTaskBytes / (tile_width_ * tile_height_ * cost);
  if (pool == nullptr || tiles_ < 2 * per_task) return run_tiles(0, tiles_, source, target);
  pool->run(ceil_div(tiles_, per_task), [&](int64_t task, int) {
    run_tiles(task * per_task, std::min(tiles_, (task + 1) * per_task), source, target);
  });
}

}  // namespace npurt
