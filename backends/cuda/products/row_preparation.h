// What a block does to one row of a product's left operand: see RowSource. A thread takes eight depths at a
// time.
#pragma once

#include "backends/cuda/gpu/intrinsics.h"
#include "backends/cuda/products/linear.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

using Eight = float[8];

template <simt::Reduction kReduction>
NPURT_SIMT float over_lanes(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = simt::reduce(kReduction, value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

// Of numbers that are not negative.
template <simt::Reduction kReduction>
NPURT_SIMT float over_block(float value) {
  __shared__ float of_warps[kWarp];
  value = over_lanes<kReduction>(value, kWarp);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  return over_lanes<kReduction>(threadIdx.x % kWarp < blockDim.x / kWarp ? of_warps[threadIdx.x % kWarp] : 0,
                                kWarp);
}

NPURT_SIMT float largest_magnitude(const Eight& values) {
  float largest = 0;
  NPURT_UNROLL for (const float value : values) largest = simt::maximum(fabsf(value), largest);
  return largest;
}

NPURT_SIMT float int8_level(float value, float scale) {
  return scale == 0 ? 0 : simt::minimum(simt::maximum(rintf(value / scale), -128), 127);
}

class RowReader {
 public:
  // The whole block makes one.
  NPURT_SIMT RowReader(const RowSource& source, int row)
      : source_(source), start_(source.data + row * source.stride * simt::bytes_of(source.type)) {
    if (source.epsilon >= 0) {
      float squares = 0;
      for_each_eight(source.depth, [&](int first) {
        Eight values;
        load(start_, source.type, source.is_aligned, first, values);
        NPURT_UNROLL for (const float value : values) squares = fmaf(value, value, squares);
      });
      inverse_rms_ = 1 / sqrtf(over_block<simt::Reduction::kSum>(squares) / source.depth + source.epsilon);
    }
    if (source.int8_group == RowSource::kWholeRow) {
      float largest = 0;
      for_each_eight(source.depth, [&](int first) {
        Eight values;
        read_unrounded(first, values);
        largest = simt::maximum(largest_magnitude(values), largest);
      });
      row_scale_ = over_block<simt::Reduction::kMax>(largest) / 127;
    }
  }

  // Whole warps take part, so `first` may lie beyond `end`.
  template <typename Visit>
  static NPURT_SIMT void for_each_eight(int end, const Visit& visit) {
    for (int first = 8 * threadIdx.x; first / (8 * kWarp) * (8 * kWarp) < end; first += 8 * blockDim.x)
      visit(first);
  }

  // Returns the scale of the values, which are levels where the row is quantized, and 0 beyond its end.
  NPURT_SIMT float read(int first, Eight& values) const {
    read_unrounded(first, values);
    if (source_.int8_group == 0) return 1;
    const float scale =
        source_.int8_group == RowSource::kWholeRow
            ? row_scale_
            : over_lanes<simt::Reduction::kMax>(largest_magnitude(values), source_.int8_group / 8) / 127;
    NPURT_UNROLL for (float& value : values) value = int8_level(value, scale);
    return scale;
  }

 private:
  NPURT_SIMT void load(const char* row, Type type, bool is_aligned, int first, Eight& values) const {
    const char* at = row + first * simt::bytes_of(type);
    const simt::Spread spread = is_aligned ? simt::Spread::kAlignedRun : simt::Spread::kStrided;
    const int count = min(source_.depth - first, 8);
    const simt::Lanes lanes = type == Type::kWord  ? simt::load_as<Type::kWord>(spread, at, 1, count)
                              : type == Type::kF16 ? simt::load_as<Type::kF16>(spread, at, 1, count)
                                                   : simt::load_as<Type::kBF16>(spread, at, 1, count);
    NPURT_UNROLL for (int i = 0; i < 8; ++i) values[i] = simt::as_float(lanes.words[i]);
  }

  NPURT_SIMT void multiply_by(const char* factors, int first, Eight& values) const {
    Eight loaded;
    load(factors, Type::kWord, true, first, loaded);
    NPURT_UNROLL for (int i = 0; i < 8; ++i) values[i] *= loaded[i];
  }

  // As hadamard_block() in formats/quantized/hadamard.h cuts the row; 0 beyond its end.
  NPURT_SIMT int hadamard_block(int depth) const {
    return depth >= source_.depth ? 0 : min(1 << (31 - __clz(depth ^ source_.depth)), 128);
  }

  NPURT_SIMT void rotate(int first, Eight& values) const {
    multiply_by(source_.rotation, first, values);
    NPURT_UNROLL for (int stride = 1; stride < 8; stride *= 2) {
      NPURT_UNROLL for (int i = 0; i < 8; ++i) {
        if ((i & stride) != 0 || stride >= hadamard_block(first + i)) continue;
        const float sum = values[i] + values[i | stride];
        values[i | stride] = values[i] - values[i | stride];
        values[i] = sum;
      }
    }
    for (int stride = 8; stride < 128; stride *= 2) {
      NPURT_UNROLL for (float& value : values) {
        const float other = __shfl_xor_sync(~0U, value, stride / 8);
        if (stride < hadamard_block(first)) value = (first & stride) == 0 ? value + other : other - value;
      }
    }
  }

  NPURT_SIMT void read_unrounded(int first, Eight& values) const {
    load(start_, source_.type, source_.is_aligned, first, values);
    NPURT_UNROLL for (int i = 0; i < 8; ++i) values[i] =
        first + i < source_.depth ? values[i] * inverse_rms_ : 0;
    if (source_.factors != nullptr) multiply_by(source_.factors, first, values);
    if (source_.rotation != nullptr) rotate(first, values);
  }

  const RowSource& source_;
  const char* start_;
  float inverse_rms_ = 1;
  float row_scale_ = 1;
};

NPURT_SIMT void store_byte_parts(const RowParts& parts, bool is_quantized, char* pass, int line, int first,
                                 Eight& values, float scale) {
  for (const int end = line + parts.parts; line < end; ++line) {
    if (!is_quantized) scale = over_lanes<simt::Reduction::kMax>(largest_magnitude(values), 4) / 127;
    Word words[2] = {};
    float sum = 0;
    NPURT_UNROLL for (int i = 0; i < 8; ++i) {
      const float level = is_quantized ? values[i] : int8_level(values[i], scale);
      values[i] = fmaf(-level, scale, values[i]);
      words[i / 4] |= (static_cast<int>(level) & 255U) << i % 4 * 8;
      sum += level;
    }
    sum = over_lanes<simt::Reduction::kSum>(sum, 4) * scale;
    if (first >= parts.padded_depth) continue;
    *reinterpret_cast<uint2*>(pass + line * parts.line_bytes + first) = {words[0], words[1]};
    if (first % kRunLength != 0) continue;
    float* numbers = reinterpret_cast<float*>(pass + parts.scales_start) +
                     4 * (first / kRunLength * parts.line_pairs + line / 2);
    numbers[line % 2] = scale;
    numbers[2 + line % 2] = sum;
  }
}

// Rounds a pair, and leaves what that loses.
NPURT_SIMT Word take_half_pair(Type type, float& low, float& high) {
  const Word bits = simt::pack_pair(type, low, high);
  const auto rest = [&](float value, Word half) {
    const float taken = simt::as_float(simt::widen(type, half));
    return isfinite(taken) ? value - taken : 0;
  };
  low = rest(low, bits);
  high = rest(high, bits >> 16);
  return bits;
}

NPURT_SIMT void store_half_parts(const RowParts& parts, char* pass, int line, int first, Eight& values,
                                 float scale) {
  const Type type = parts.kind == RowParts::Kind::kF16 ? Type::kF16 : Type::kBF16;
  NPURT_UNROLL for (float& value : values) value *= scale;
  for (const int end = line + parts.parts; line < end && first < parts.padded_depth; ++line) {
    simt::Chunk<4> chunk;
    NPURT_UNROLL for (int i = 0; i < 4; ++i) chunk.words[i] =
        take_half_pair(type, values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<simt::Chunk<4>*>(pass + line * parts.line_bytes + 2 * first) = chunk;
  }
}

// Writes a row's parts to the memory of its pass. It is called, since each format's kernel would repeat it.
NPURT_SIMT_CALLED void split_row(const FewRowsProblem& problem, int row, char* pass) {
  const RowParts& parts = problem.parts;
  const RowReader reader(problem.source, row);
  const int line = row % parts.rows_per_pass * parts.parts;
  RowReader::for_each_eight(parts.padded_depth, [&](int first) {
    Eight values;
    const float scale = reader.read(first, values);
    if (parts.kind == RowParts::Kind::kBytes) {
      store_byte_parts(parts, problem.source.int8_group != 0, pass, line, first, values, scale);
    } else {
      store_half_parts(parts, pass, line, first, values, scale);
    }
  });
}

}  // namespace npurt::cuda
