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

// NaN if any is.
NPURT_SIMT float largest_magnitude(const Eight& values) {
  Word largest = 0;
  NPURT_UNROLL for (const float value : values) largest = max(simt::as_word(value) & 0x7fffffff, largest);
  return simt::as_float(largest);
}

// Levels hold no infinity, so one makes its group NaN.
NPURT_SIMT float int8_scale(float largest) { return isinf(largest) ? NAN : largest / 127; }

// rint(values / scale), or 0 where the scale is. One correction rounds a product by the reciprocal as the
// quotient.
NPURT_SIMT void to_int8_levels(const Eight& values, float scale, Eight& levels) {
  const float lift = scale < 0x1p-64F ? 0x1p64F : 1;
  const float inverse = scale == 0 ? 0 : 1 / (scale * lift);
  NPURT_UNROLL for (int i = 0; i < 8; ++i) {
    const float near = values[i] * lift * inverse;
    levels[i] =
        fminf(fmaxf(rintf(fmaf(fmaf(-near, scale * lift, values[i] * lift), inverse, near)), -128), 127);
  }
}

// From each thread's sum of squares.
NPURT_SIMT float inverse_rms_of(float squares, int depth, float epsilon) {
  return 1 / sqrtf(over_block<simt::Reduction::kSum>(squares) / depth + epsilon);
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
      inverse_rms_ = inverse_rms_of(squares, source.depth, source.epsilon);
    }
    if (source.int8_group == RowSource::kWholeRow) {
      float largest = 0;
      for_each_eight(source.depth, [&](int first) {
        Eight values;
        read_unrounded(first, values);
        largest = simt::maximum(largest_magnitude(values), largest);
      });
      row_scale_ = int8_scale(over_block<simt::Reduction::kMax>(largest));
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
    const float scale = source_.int8_group == RowSource::kWholeRow
                            ? row_scale_
                            : int8_scale(over_lanes<simt::Reduction::kMax>(largest_magnitude(values),
                                                                           source_.int8_group / 8));
    to_int8_levels(values, scale, values);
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

}  // namespace npurt::cuda
