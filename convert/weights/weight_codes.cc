#include "convert/weights/weight_codes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "formats/copy/transposed.h"
#include "formats/element.h"
#include "formats/quantized/quantize.h"
#include "formats/small_float.h"

namespace npurt {
namespace {

constexpr std::array<std::string_view, 7> kTypeNames{"f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4"};

// Columns are worked on side by side, in loops of a fixed length that the compiler vectorises.
constexpr int64_t kLanes = 16;
using Lanes = std::array<float, kLanes>;

struct Range {
  float lowest;
  float highest;

  // Ties go to even.
  float round(float steps) const {
    constexpr float kNoFraction = 0x1.8p23F;
    const float whole = steps + kNoFraction - kNoFraction;
    const float above = whole > lowest ? whole : lowest;
    return above < highest ? above : highest;
  }
};

Range range_of(const WeightFormat& format) {
  if (format.type == WeightType::kInt4) return {-8, 7};
  return format.range == Int8Range::kQuads ? Range{-63, 63} : Range{-127, 127};
}

// Each column's element of the largest magnitude.
Lanes extremes(std::span<const Lanes> group) {
  Lanes extreme{};
  for (const Lanes& row : group) {
    for (int i = 0; i < kLanes; ++i)
      extreme[i] = std::abs(row[i]) > std::abs(extreme[i]) ? row[i] : extreme[i];
  }
  return extreme;
}

// With so few levels, clipping the extreme or leaving room beyond it often fits the rest better. Each trial
// puts the extreme near the lowest level, rounds, and takes the least-squares scale for those levels.
Lanes searched_scales(std::span<const Lanes> group, Range range, const float* importance) {
  const Lanes extreme = extremes(group);
  Lanes best{};
  Lanes best_gain{};
  Lanes unit;  // Keeps the squares of very small and very large weights in range.
  for (int i = 0; i < kLanes; ++i) unit[i] = std::isnormal(extreme[i]) ? 1 / extreme[i] : 0;
  for (const float shift : {0.0F, -0.25F, 0.25F, -0.5F, 0.5F, -0.75F, 0.75F, -1.0F, 1.0F, 1.25F}) {
    Lanes products{};
    Lanes squares{};
    for (size_t k = 0; k < group.size(); ++k) {
      const float weight = importance == nullptr ? 1 : importance[k];
      for (int i = 0; i < kLanes; ++i) {
        const float x = group[k][i] * unit[i];
        const float level = range.round(x * (range.lowest + shift));
        products[i] += weight * level * x;
        squares[i] += weight * level * level;
      }
    }
    for (int i = 0; i < kLanes; ++i) {
      if (squares[i] == 0 || products[i] * products[i] / squares[i] <= best_gain[i]) continue;
      best_gain[i] = products[i] * products[i] / squares[i];
      best[i] = products[i] / squares[i] * extreme[i];
    }
  }
  return best;
}

Lanes widest_scales(std::span<const Lanes> group, Range range) {
  Lanes scales = extremes(group);
  for (float& scale : scales) scale = std::abs(scale) / range.highest;
  return scales;
}

// Scales under which the positive levels of rows 8j + {0, 1, 4, 5}, and of 8j + {2, 3, 6, 7}, add up to 128
// at most, as do the negative ones. Without a dot-product instruction, the kernel then sums four products in
// 16 bits, which is a sixth quicker than two. They are seldom coarser than those of 7 bits.
Lanes quad_scales(std::span<const Lanes> group, Lanes scales) {
  constexpr float kRoom = 126;  // Rounding may add a half to each.
  for (size_t first = 0; first < group.size(); first += first % 8 == 0 ? 2 : 6) {
    Lanes positive{};
    Lanes negative{};
    for (const size_t row : {first, first + 1, first + 4, first + 5}) {
      for (int i = 0; row < group.size() && i < kLanes; ++i) {
        positive[i] += std::max(group[row][i], 0.0F) / kRoom;
        negative[i] -= std::min(group[row][i], 0.0F) / kRoom;
      }
    }
    for (int i = 0; i < kLanes; ++i) scales[i] = std::max({scales[i], positive[i], negative[i]});
  }
  return scales;
}

// Likewise for rows 2j and 2j + 1. Two levels of opposite signs always fit.
Lanes pair_scales(std::span<const Lanes> group, Lanes scales) {
  constexpr float kRoom = 127.5F;  // Rounding may add a half to each, and the sum is whole.
  for (size_t row = 0; row + 1 < group.size(); row += 2) {
    for (int i = 0; i < kLanes; ++i)
      scales[i] = std::max(scales[i], std::abs(group[row][i] / kRoom + group[row + 1][i] / kRoom));
  }
  return scales;
}

// Halves keep their 11 bits only from 2^-14 to 65504, and a group may be far below the largest.
bool scales_fit_halves(const Tensor& matrix, Range range) {
  float largest = 0;
  for (const float w : std::span(matrix.as<float>(), matrix.count()))
    largest = std::max(largest, std::abs(w));
  const float scale = largest / range.highest;
  return scale >= 0x1p-12F && scale <= 0x1p14F;
}

// A subnormal half has so few bits that the nearest one may clip much of a quiet group, or be zero.
float raised_if_subnormal_half(float scale) {
  if (std::abs(scale) >= 0x1p-14F) return scale;
  return std::copysign(std::ceil(std::abs(scale) * 0x1p24F) * 0x1p-24F, scale);
}

Tensor nibbles(const Tensor& levels) {
  const Tensor packed = Tensor::allocate(DType::kI4, levels.shape);
  for (int64_t i = 0, count = levels.count(); i < count; ++i)
    packed.data[i / 2] |= (levels.data[i] & std::byte{0xf}) << i % 2 * 4;
  return packed;
}

WeightCodes encode_integers(const Tensor& matrix, const WeightFormat& format, ThreadPool& pool,
                            std::span<const float> importance) {
  const int64_t depth = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const int64_t group = format.group_size == 0 ? depth : std::min(format.group_size, depth);
  const Range range = range_of(format);
  const DType scale_dtype = group < depth && scales_fit_halves(matrix, range) ? DType::kF16 : DType::kF32;
  const Tensor levels = Tensor::allocate(DType::kI8, matrix.shape);
  const Tensor scales = Tensor::allocate(scale_dtype, {ceil_div(depth, group), columns});

  const int64_t panels = ceil_div(columns, kLanes);
  pool.run(scales.shape[0] * panels, [&](int64_t task, int /*worker*/) {
    const int64_t first_row = task / panels * group;
    const int64_t first = task % panels * kLanes;
    const int64_t width = std::min(kLanes, columns - first);
    std::vector<Lanes> rows(std::min(group, depth - first_row));
    for (int64_t k = 0; k < std::ssize(rows); ++k)
      std::copy_n(matrix.as<float>() + (first_row + k) * columns + first, width, rows[k].begin());
    Lanes steps = format.type == WeightType::kInt4
                      ? searched_scales(rows, range, importance.empty() ? nullptr : &importance[first_row])
                      : widest_scales(rows, range);
    if (format.range == Int8Range::kQuads) steps = quad_scales(rows, steps);
    if (format.range == Int8Range::kPairs) steps = pair_scales(rows, steps);
    for (int64_t i = 0; i < width; ++i) {
      const int64_t place = task / panels * columns + first + i;
      if (scale_dtype == DType::kF16) steps[i] = raised_if_subnormal_half(steps[i]);
      store_double(scale_dtype, scales.data, place, steps[i]);
      steps[i] = static_cast<float>(load_double(scale_dtype, scales.data, place));
    }
    for (float& step : steps) step = step == 0 ? INFINITY : step;
    for (int64_t k = 0; k < std::ssize(rows); ++k) {
      Lanes row = rows[k];
      for (int i = 0; i < kLanes; ++i) row[i] = range.round(row[i] / steps[i]);
      std::copy_n(row.begin(), width, levels.as<int8_t>() + (first_row + k) * columns + first);
    }
  });
  return {format.type == WeightType::kInt4 ? nibbles(levels) : levels, scales};
}

WeightCodes encode_halves(const Tensor& matrix, DType dtype, ThreadPool& pool) {
  const Tensor values = Tensor::allocate(dtype, matrix.shape);
  pool.run(matrix.shape[0], [&](int64_t row, int /*worker*/) {
    for (int64_t i = row * matrix.shape[1]; i < (row + 1) * matrix.shape[1]; ++i)
      values.as<uint16_t>()[i] = encode_small_float(dtype, matrix.as<float>()[i], false);
  });
  return {values, {}};
}

WeightCodes encode_mx(const Tensor& matrix, DType dtype) {
  const Quantizer::Result rows = Quantizer(QuantMode::kMx, dtype)(transposed(matrix));
  return {transposed(rows.values), transposed(rows.scales)};
}

}  // namespace

WeightType weight_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypeNames, name);
  if (found == kTypeNames.end()) fail(ErrorCode::kInvalidArgument, "'{}' is not a type of weights", name);
  return static_cast<WeightType>(found - kTypeNames.begin());
}

std::string_view weight_type_name(WeightType type) { return kTypeNames.at(static_cast<size_t>(type)); }

WeightCodes encode_weights(const Tensor& matrix, const WeightFormat& format, ThreadPool& pool,
                           std::span<const float> importance) {
  switch (format.type) {
    case WeightType::kF16:
      return encode_halves(matrix, DType::kF16, pool);
    case WeightType::kBF16:
      return encode_halves(matrix, DType::kBF16, pool);
    case WeightType::kInt8:
    case WeightType::kInt4:
      return encode_integers(matrix, format, pool, importance);
    case WeightType::kMxFp8:
      return encode_mx(matrix, DType::kF8E4M3FN);
    case WeightType::kMxFp4:
      return encode_mx(matrix, DType::kF4E2M1);
    default:
      return {matrix, {}};
  }
}

}  // namespace npurt
