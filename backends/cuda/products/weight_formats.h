// How a warp reads one run of a panel of weights in each format. Lane l takes the columns 2 (l / 4) and the
// next, at the eight depths from 8 (l % 4), which is how tensor cores want them.
//
// A format's load() takes the batch of runs from `first`, as far as they lie before `end`, and leaves the
// other Raws as they are. It only issues loads. A Raw of zeros stands for finite weights. All decoded numbers
// are yet to be multiplied by the format's kUnit.
#pragma once

#include "backends/cuda/gpu/intrinsics.h"
#include "backends/cuda/products/linear.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

inline constexpr Word kEachByte = 0x01010101;
inline constexpr int kLineBytes = 4 * kPanelColumns;

struct PanelLane {
  NPURT_SIMT PanelLane(const StoredWeights& all, int number, int lane)
      : weights(all),
        start(all.values + number * all.panel_bytes),
        scales(all.scales.data + 2 * number * all.scales.panel_stride + lane / 4 * 4),
        panel(number),
        pair(lane / 4),
        eighth(lane % 4) {}

  NPURT_SIMT int depth(int run) const { return run * kRunLength + 8 * eighth; }

  const StoredWeights& weights;
  const char* start;
  const char* scales;  // The lane's first, if they are float16.
  int panel;
  int pair;
  int eighth;
};

// Weights are read once, so they should not push the rows out of the caches.
template <typename Value>
NPURT_SIMT void read_if(bool exists, const char* at, Value& value) {
  if (exists) value = __ldcs(reinterpret_cast<const Value*>(at));
}

using Pair = float[2];

NPURT_SIMT void from_f16_pair(Word bits, Pair& numbers) {
  numbers[0] = simt::from_f16(bits);
  numbers[1] = simt::from_f16(bits >> 16);
}

// Both columns' numbers lie within eight aligned bytes, whatever their type is.
struct RawNumbers {
  static NPURT_SIMT RawNumbers load(const GroupNumbers& numbers, const PanelLane& at, int run) {
    if (numbers.type == GroupNumbers::Type::kAbsent) return {};
    const Word group = simt::divide(min(at.depth(run), at.weights.depth - 1), at.weights.group);
    const Long index =
        numbers.panel_stride == 0 ? 0 : at.panel * numbers.panel_stride + group * kPanelColumns + 2 * at.pair;
    return {reinterpret_cast<const unsigned long long*>(numbers.data)[index * numbers.bits / 64]};
  }

  NPURT_SIMT void decode(const GroupNumbers& numbers, const PanelLane& at, float absent, Pair& pair) const {
    using Kind = GroupNumbers::Type;
    NPURT_UNROLL for (int column = 0; column < 2; ++column) {
      const int shift = numbers.panel_stride == 0 ? 0 : (2 * at.pair + column) * numbers.bits % 64;
      const int spare = (32 - numbers.bits) % 32;
      const Word top = static_cast<Word>(bits >> shift) << spare;
      float number = simt::as_float(top);  // As kF32 and kBF16 are.
      if (numbers.type == Kind::kAbsent) number = absent;
      if (numbers.type == Kind::kF16) number = simt::from_f16(top >> 16);
      if (numbers.type == Kind::kE8M0)
        number = simt::as_float(top >> 1 | (top == 0 || top == 255U << 24 ? 1 << 22 : 0));
      if (numbers.type == Kind::kSigned) number = static_cast<float>(static_cast<int>(top) >> spare);
      if (numbers.type == Kind::kUnsigned) number = static_cast<float>(top >> spare);
      pair[column] = number;
    }
  }

  unsigned long long bits;
};

// ---- Formats whose weights are (an int8 level + a shift) * a scale + a base ----

struct Levels {
  Word words[4];   // [four depths][column]
  Pair scales[2];  // Of each half of the run, where they differ.
  Pair shifts, bases;
};

struct ByteFormat {
  static constexpr bool kHasBytes = true;
  static constexpr int kBatchesInFlight = 2;
  static constexpr bool kHasOffsets = false;
  static constexpr bool kHasTwoScales = false;
  static constexpr bool kIsInterleaved = false;  // Its words have the even depths, and then the odd ones.
};

// Levels go to the top of their bytes, where flipping one bit centres them.
template <int kBits, bool kOffsets, int kPlanes>
struct GgufFormat : ByteFormat {
  static constexpr bool kHasOffsets = kOffsets;
  static constexpr bool kHasTwoScales = kPlanes == 16;
  static constexpr int kBatchesInFlight = kBits == 4 && !kOffsets ? 4 : 2;
  static constexpr float kUnit = 1.0F / (1 << (8 - kBits));
  static constexpr int kRuns = kPlanes == 0 ? 1 : 8;
  static constexpr int kPlanesStart = (kOffsets ? 4 : 2) * kPanelColumns;
  static constexpr int kHeaderBytes = kPlanesStart + kPlanes * kPanelColumns;
  static constexpr int kRunBytes = kBits * kLineBytes;

  struct Raw {
    uint2 low, high;
    Word scales, offsets;
    unsigned short planes[2];
  };

  static NPURT_SIMT void load(const PanelLane& at, int first, int end, Raw (&raws)[kBatchRuns]) {
    // A batch is several blocks, or half of one.
    constexpr int kBlockBytes = kHeaderBytes + kRuns * kRunBytes;
    const int own = first & (kRuns - 1);
    const char* header = at.start + (kRuns == 1 ? first : first >> 3) * kBlockBytes;
    const char* lines = header + kHeaderBytes + own * kRunBytes + 8 * at.pair;
    const char* low = lines + (kBits == 8 ? 2 * at.eighth : at.eighth) * kLineBytes;
    const char* high = kBits == 8 ? low + kLineBytes : lines + (4 + at.eighth * (kBits - 4) / 4) * kLineBytes;
    const char* scales = header + 4 * at.pair;
    const char* planes = header + kPlanesStart + 2 * at.pair;
    NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run) {
      const bool exists = (kRuns == 1 ? run : 0) < end - first;
      const int step = run * (kRuns == 1 ? kBlockBytes : kRunBytes);
      Raw& raw = raws[run];
      read_if(exists, low + step, raw.low);
      if (kBits > 4) read_if(exists, high + step, raw.high);
      if (kRuns == 1 || run == 0) {
        read_if(exists, scales + step, raw.scales);
        if (kOffsets) read_if(exists, scales + step + 2 * kPanelColumns, raw.offsets);
      } else {
        raw.scales = raws[0].scales;
        raw.offsets = raws[0].offsets;
      }
      NPURT_UNROLL for (int i = 0; i < (kPlanes > 0 ? 2 : 0); ++i) {
        const int plane =
            kHasTwoScales ? 2 * (own + run) + i : (i == 0 ? own + run : 8 + (own >> 1) + run / 2);
        read_if(exists, planes + plane * kPanelColumns, raw.planes[i]);
      }
    }
  }

  static NPURT_SIMT Levels decode(const Raw& raw, const PanelLane& at, int run) {
    Levels levels{{raw.low.x, raw.low.y, raw.high.x, raw.high.y}};
    NPURT_UNROLL for (int i = 0; i < (kBits < 8 ? 4 : 0); ++i) {
      constexpr int kHigh = kBits < 8 ? kBits - 4 : 0;
      const Word low = (i % 2 == 0 ? raw.low.x : raw.low.y) >> i / 2 * 4 & kEachByte * 15;
      const Word high = (i % 2 == 0 ? raw.high.x : raw.high.y) >> (2 * at.eighth + i / 2) * kHigh % 8;
      levels.words[i] = (low | (high & kEachByte * ((1 << kHigh) - 1)) << 4) << (4 - kHigh) ^ kEachByte * 128;
    }
    Pair scales;
    from_f16_pair(raw.scales, scales);
    if (kOffsets) from_f16_pair(raw.offsets, levels.bases);
    NPURT_UNROLL for (int column = 0; column < 2; ++column) {
      const Word first = raw.planes[0] >> 8 * column & 255;
      const Word second = raw.planes[1] >> 8 * column & 255;
      float scale = scales[column];
      if (kHasTwoScales) {
        levels.scales[1][column] = scale * static_cast<signed char>(second);
        scale *= static_cast<signed char>(first);
      } else if (kPlanes > 0) {
        scale *= static_cast<float>(first & 63);
        levels.bases[column] *= -static_cast<float>(first >> 6 | (second >> (run & 1) * 4 & 15) << 2);
      }
      levels.scales[0][column] = scale;
      levels.shifts[column] = 128;
      levels.bases[column] /= kUnit;
    }
    return levels;
  }
};

// int8, uint8, int4, uint4 or float4. kIsUsual is what npu-convert gives a decoder: signed, with no zero
// points and a float16 scale for each run.
template <WeightFormat kFormat, bool kIsUsual>
struct PackedFormat : ByteFormat {
  static constexpr bool kHasOffsets = !kIsUsual && kFormat != WeightFormat::kFloat4;
  static constexpr bool kIsInterleaved = kFormat == WeightFormat::kInt4;
  static constexpr int kBatchesInFlight = kIsUsual && kFormat == WeightFormat::kInt4 ? 4 : 2;
  static constexpr float kUnit =
      kFormat == WeightFormat::kInt8 ? 1 : (kFormat == WeightFormat::kInt4 ? 0.0625F : 0.5F);

  struct Raw {
    uint2 low, high;
    Word usual_scales;
    RawNumbers scales, zero_points;
  };

  static NPURT_SIMT void load(const PanelLane& at, int first, int end, Raw (&raws)[kBatchRuns]) {
    constexpr int kLines = kFormat == WeightFormat::kInt8 ? 2 : 1;  // Of a lane.
    const StoredWeights& weights = at.weights;
    const char* lines = at.start + (4 * first + at.eighth) * kLines * kLineBytes + 8 * at.pair;
    const char* scales = at.scales + 2 * kPanelColumns * first;
    NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run) {
      const bool exists = run < end - first;
      // A panel ends with its last line that holds a weight.
      const int left = kIsUsual ? kRunLength : weights.depth - at.depth(first + run);
      Raw& raw = raws[run];
      read_if(exists && left > 0, lines + 4 * run * kLines * kLineBytes, raw.low);
      if (kLines == 2) read_if(exists && left > 4, lines + (4 * run * kLines + 1) * kLineBytes, raw.high);
      if (kIsUsual) read_if(exists, scales + 2 * kPanelColumns * run, raw.usual_scales);
      if (!kIsUsual && exists) raw.scales = RawNumbers::load(weights.scales, at, first + run);
      if (kHasOffsets && exists) raw.zero_points = RawNumbers::load(weights.zero_points, at, first + run);
    }
  }

  // Four of them, doubled.
  static NPURT_SIMT Word from_float4(Word codes) {
    const Word positive = __byte_perm(0x03020100, 0x0c080604, codes & 0x7777);
    const Word negative = __byte_perm(0xfdfeff00, 0xf4f8fafc, codes & 0x7777);
    return __byte_perm(positive, negative, 0x3210 | (codes & 0x8888) >> 1);
  }

  static NPURT_SIMT Levels decode(const Raw& raw, const PanelLane& at, int /*run*/) {
    const bool is_unsigned = kHasOffsets && at.weights.is_unsigned;
    Levels levels{{raw.low.x, raw.low.y, raw.high.x, raw.high.y}};
    NPURT_UNROLL for (int i = 0; i < 4; ++i) {
      const Word word = i % 2 == 0 ? raw.low.x : raw.low.y;
      if (kFormat == WeightFormat::kInt4) levels.words[i] = word << (i < 2 ? 4 : 0) & kEachByte * 0xf0;
      if (kFormat == WeightFormat::kFloat4) levels.words[i] = from_float4(word >> i / 2 * 16);
      if (is_unsigned) levels.words[i] ^= kEachByte * 128;
    }
    Pair& scales = levels.scales[0];
    kIsUsual ? from_f16_pair(raw.usual_scales, scales) : raw.scales.decode(at.weights.scales, at, 1, scales);
    if (kHasOffsets) raw.zero_points.decode(at.weights.zero_points, at, 0, levels.shifts);
    NPURT_UNROLL for (int column = 0; column < 2; ++column) levels.shifts[column] =
        (is_unsigned ? 128 : 0) - levels.shifts[column] / kUnit;
    return levels;
  }
};

// ---- Formats of floats ----

using Eights = float[2][8];

// e4m3 or e5m2, in panels [depth][16].
struct Float8Format {
  static constexpr bool kHasBytes = false;
  static constexpr int kBatchesInFlight = 1;
  static constexpr float kUnit = 1;

  struct Raw {
    unsigned short codes[8];
    RawNumbers scales;
  };

  static NPURT_SIMT void load(const PanelLane& at, int first, int end, Raw (&raws)[kBatchRuns]) {
    const char* codes = at.start + at.depth(first) * kPanelColumns + 2 * at.pair;
    const int left = min(at.weights.depth, end * kRunLength) - at.depth(first);
    NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run) {
      NPURT_UNROLL for (int i = 0; i < 8; ++i) {
        const int depth = run * kRunLength + i;
        read_if(depth < left, codes + depth * kPanelColumns, raws[run].codes[i]);
      }
      if (run < end - first) raws[run].scales = RawNumbers::load(at.weights.scales, at, first + run);
    }
  }

  // Not yet scaled.
  static NPURT_SIMT void decode(const Raw& raw, const PanelLane& at, Eights& numbers) {
    const bool is_e4m3 = at.weights.format == WeightFormat::kE4M3;
    NPURT_UNROLL for (int i = 0; i < 16; ++i) {
      const Word code = raw.codes[i / 2] >> i % 2 * 8 & 255;
      const Word e4m3 = (code & 127) == 127 ? 0x7fff : (code & 128) << 8 | (code & 127) << 7;
      numbers[i % 2][i / 2] = is_e4m3 ? simt::from_f16(e4m3) * 256 : simt::from_f16(code << 8);
    }
  }
};

// Dense rows of a multiple of 8 depths, which are aligned to 16 bytes.
struct HalfRows {
  static constexpr bool kHasBytes = false;
  static constexpr int kBatchesInFlight = 2;
  static constexpr float kUnit = 1;

  struct Raw {
    uint4 columns[2];
  };

  static NPURT_SIMT void load(const PanelLane& at, int first, int end, Raw (&raws)[kBatchRuns]) {
    const int pitch = static_cast<int>(at.weights.panel_bytes / kPanelColumns);
    const int left = min(at.weights.depth, end * kRunLength) - at.depth(first);
    NPURT_UNROLL for (int i = 0; i < 2; ++i) {
      const int column = min(2 * at.pair + i, at.weights.columns - 1 - at.panel * kPanelColumns);
      const char* start = at.start + column * pitch + 2 * at.depth(first);
      NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run)
          read_if(run * kRunLength < left, start + 2 * run * kRunLength, raws[run].columns[i]);
    }
  }
};

// Calls visit(Format()) for any but the last two.
template <typename Visit>
cudaError_t with_quantized_format(const StoredWeights& weights, const Visit& visit) {
  using F = WeightFormat;
  const bool is_usual = !weights.is_unsigned && weights.zero_points.type == GroupNumbers::Type::kAbsent &&
                        weights.scales.type == GroupNumbers::Type::kF16 && weights.scales.panel_stride != 0 &&
                        weights.group.value == kRunLength && weights.depth % kRunLength == 0;
  switch (weights.format) {
    case F::kQ8_0:
      return visit(GgufFormat<8, false, 0>());
    case F::kQ4_0:
      return visit(GgufFormat<4, false, 0>());
    case F::kQ4_1:
      return visit(GgufFormat<4, true, 0>());
    case F::kQ5_0:
      return visit(GgufFormat<5, false, 0>());
    case F::kQ5_1:
      return visit(GgufFormat<5, true, 0>());
    case F::kQ4_K:
      return visit(GgufFormat<4, true, 12>());
    case F::kQ5_K:
      return visit(GgufFormat<5, true, 12>());
    case F::kQ6_K:
      return visit(GgufFormat<6, false, 16>());
    case F::kInt8:
      return is_usual ? visit(PackedFormat<F::kInt8, true>()) : visit(PackedFormat<F::kInt8, false>());
    case F::kInt4:
      return is_usual ? visit(PackedFormat<F::kInt4, true>()) : visit(PackedFormat<F::kInt4, false>());
    case F::kFloat4:
      return visit(PackedFormat<F::kFloat4, false>());
    default:
      return visit(Float8Format());
  }
}

}  // namespace npurt::cuda
