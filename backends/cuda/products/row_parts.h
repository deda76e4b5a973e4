// Takes a row apart for the product of few rows: see RowParts.
#pragma once

#include "backends/cuda/products/row_preparation.h"

namespace npurt::cuda {

// Where one row's parts go. It is small, so that it travels in registers.
struct RowLines {
  NPURT_SIMT RowLines(const RowParts& all, char* pass, int row)
      : first_line(row * all.parts),
        lines(pass),
        line_bytes(all.line_bytes),
        scales_start(all.scales_start),
        pair_bytes(all.pair_bytes),
        padded_depth(all.padded_depth),
        parts(all.parts),
        type(all.kind == RowParts::Kind::kF16 ? Type::kF16 : Type::kBF16),
        is_interleaved(all.is_interleaved) {}

  // The whole warp calls it, with the depths from `first` in each lane.
  NPURT_SIMT void store_levels(int part, int first, const Eight& levels, float scale) const {
    Word words[2] = {};
    float sum = 0;
    NPURT_UNROLL for (int i = 0; i < 8; ++i) {
      words[i / 4] |= (static_cast<int>(levels[i]) & 255U) << i % 4 * 8;
      sum += levels[i];
    }
    sum = over_lanes<simt::Reduction::kSum>(sum, 4) * scale;
    const int line = first_line + part;
    *reinterpret_cast<uint2*>(lines + line * line_bytes + first) = {
        __byte_perm(words[0], words[1], is_interleaved ? 0x6420 : 0x3210),
        __byte_perm(words[0], words[1], is_interleaved ? 0x7531 : 0x7654)};
    if (first % kRunLength != 0) return;
    float* numbers =
        reinterpret_cast<float*>(lines + scales_start + line / 2 * pair_bytes) + first / kRunLength * 4;
    numbers[line % 2] = scale;
    numbers[2 + line % 2] = sum;
  }

  // Each part takes what the ones before have left.
  NPURT_SIMT void store_bytes(int first, Eight& values) const {
    _Pragma("unroll 1") for (int part = 0; part < parts; ++part) {
      const float scale = int8_scale(over_lanes<simt::Reduction::kMax>(largest_magnitude(values), 4));
      Eight levels;
      to_int8_levels(values, scale, levels);
      store_levels(part, first, levels, scale);
      NPURT_UNROLL for (int i = 0; i < 8; ++i) values[i] = fmaf(-levels[i], scale, values[i]);
    }
  }

  NPURT_SIMT void store_halves(int first, Eight& values) const {
    auto* place = reinterpret_cast<simt::Chunk<4>*>(lines + first_line * line_bytes + 2 * first);
    simt::Chunk<4> chunk;
    if (parts == 1) {
      NPURT_UNROLL for (int i = 0; i < 4; ++i) chunk.words[i] =
          simt::pack_pair(type, values[2 * i], values[2 * i + 1]);
      *place = chunk;
      return;
    }
    _Pragma("unroll 1") for (int part = 0; part < parts; ++part, place += line_bytes / 16) {
      NPURT_UNROLL for (int i = 0; i < 4; ++i) chunk.words[i] =
          take_half_pair(Type::kBF16, values[2 * i], values[2 * i + 1]);
      *place = chunk;
    }
  }

  int first_line;
  char* lines;
  int line_bytes, scales_start, pair_bytes, padded_depth, parts;
  Type type;
  bool is_interleaved;
};

// Any row, with the whole block.
NPURT_SIMT void split_row(const RowSource& source, int row, bool has_bytes, const RowLines& target) {
  const RowReader reader(source, row);
  RowReader::for_each_eight(target.padded_depth, [&](int first) {
    Eight values;
    const float scale = reader.read(first, values);
    if (has_bytes)
      return source.int8_group != 0 ? target.store_levels(0, first, values, scale)
                                    : target.store_bytes(first, values);
    NPURT_UNROLL for (float& value : values) value *= scale;
    target.store_halves(first, values);
  });
}

// A row as RowParts::is_short has it.
struct ShortRow {
  NPURT_SIMT ShortRow(const RowSource& source, int row)
      : data(source.data + row * source.stride * simt::bytes_of(source.type)),
        factors(source.factors),
        depth(source.depth),
        epsilon(source.epsilon),
        type(source.type) {}

  const char* data;
  const char* factors;
  int depth;
  float epsilon;
  Type type;
};

// They are weights too, and were last read a token ago.
NPURT_SIMT void prefetch_factors(const RowSource& source) {
  if (source.factors == nullptr || blockIdx.x > 0) return;
  for (int first = 8 * threadIdx.x; first < source.depth; first += 8 * blockDim.x)
    prefetch_line(source.factors + 4 * first);
}

// With all of its loads in flight at once. It is called, since each format's kernel would repeat it.
template <bool kHasBytes>
NPURT_SIMT_CALLED void split_short_row(const ShortRow row, const RowLines target) {
  using Chunk = simt::Chunk<4>;
  const int step = 8 * blockDim.x;
  Chunk stored[kShortChunks][2] = {};
  Chunk factors[kShortChunks][2] = {};
  NPURT_UNROLL for (int i = 0; i < kShortChunks; ++i) {
    const int first = 8 * threadIdx.x + i * step;
    if (first >= row.depth) break;
    const auto* start = reinterpret_cast<const Chunk*>(row.data + first * (row.type == Type::kWord ? 4 : 2));
    stored[i][0] = start[0];
    if (row.type == Type::kWord) stored[i][1] = start[1];
    NPURT_UNROLL for (int half = 0; half < 2; ++half) {
      if (row.factors != nullptr)
        factors[i][half] = reinterpret_cast<const Chunk*>(row.factors + 4 * first)[half];
    }
  }
  Eight values[kShortChunks] = {};
  float squares = 0;
  NPURT_UNROLL for (int i = 0; i < kShortChunks; ++i) {
    if (i * step >= row.depth) break;
    const auto widen_from = [&](Type type) {
      NPURT_UNROLL for (int j = 0; j < 8; ++j) values[i][j] =
          simt::as_float(type == Type::kWord ? stored[i][j / 4].words[j % 4]
                                             : simt::widen(type, stored[i][0].words[j / 2] >> j % 2 * 16));
    };
    row.type == Type::kF16 ? widen_from(Type::kF16)
                           : (row.type == Type::kWord ? widen_from(Type::kWord) : widen_from(Type::kBF16));
    NPURT_UNROLL for (const float value : values[i]) squares = fmaf(value, value, squares);
  }
  const float inverse_rms = row.epsilon >= 0 ? inverse_rms_of(squares, row.depth, row.epsilon) : 1;
  NPURT_UNROLL for (int i = 0; i < kShortChunks; ++i) {
    const int first = 8 * threadIdx.x + i * step;
    if (first >= target.padded_depth) break;
    NPURT_UNROLL for (int j = 0; j < 8; ++j) {
      if (first < row.depth) values[i][j] *= inverse_rms;
      if (row.factors != nullptr) values[i][j] *= simt::as_float(factors[i][j / 4].words[j % 4]);
    }
    kHasBytes ? target.store_bytes(first, values[i]) : target.store_halves(first, values[i]);
  }
}

}  // namespace npurt::cuda
