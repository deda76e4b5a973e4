#include "backends/cpu/movement/simd/pixel_rows.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement/simd/pixel_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// kTaps is that of both axes, or 0 where they are known only at run time.
template <class T, int kTaps>
struct Interpolation {
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  using Sum = std::conditional_t<kIsFloat, float, double>;
  using D = hn::ScalableTag<Sum>;
  using V = hn::Vec<D>;
  using Elements = hn::Rebind<T, D>;
  using Ints = hn::Rebind<int32_t, D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  // These take `count` elements where that is less than a vector.
  static HWY_INLINE V load(const T* from, int64_t count) {
    T padded[kLanes] = {};
    if (HWY_UNLIKELY(count < kLanes)) from = std::copy_n(from, count, padded) - count;
    if constexpr (kIsFloat) {
      return hn::LoadU(D(), from);
    } else {
      return hn::PromoteTo(D(), hn::PromoteTo(Ints(), hn::LoadU(Elements(), from)));
    }
  }

  static HWY_INLINE void store(V sum, T* to, int64_t count) {
    T padded[kLanes];
    if constexpr (kIsFloat) {
      hn::StoreU(sum, D(), count < kLanes ? padded : to);
    } else {
      hn::StoreU(hn::DemoteTo(Elements(), hn::DemoteTo(Ints(), hn::Round(sum))), Elements(),
                 count < kLanes ? padded : to);
    }
    if (HWY_UNLIKELY(count < kLanes)) std::copy_n(padded, count, to);
  }

  static HWY_INLINE V spread(double weight) { return hn::Set(D(), static_cast<Sum>(weight)); }

  // The sum of term(tap) over the taps. A fused product would round otherwise than the reference does.
  template <class Term>
  static HWY_INLINE V sum_of(int64_t taps, const Term& term) {
    V sum = term(0);
    for (int64_t tap = 1; tap < (kTaps > 0 ? kTaps : taps); ++tap) sum = hn::Add(sum, term(tap));
    return sum;
  }

  static void run(const PixelRow& shared) {
    const PixelRow row = shared;  // A local copy, which the stores cannot alias.
    auto* const sums = reinterpret_cast<Sum*>(row.scratch);
    const int64_t length = row.source_width * row.channels;
    const T* const image = reinterpret_cast<const T*>(row.image);
    for (int64_t i = 0; i < length; i += kLanes) {
      const auto term = [&](int64_t tap) HWY_ATTR {
        return hn::Mul(load(image + row.row_sources[tap] * length + i, length - i),
                       spread(row.row_weights[tap]));
      };
      hn::StoreU(sum_of(row.row_taps, term), D(), sums + i);
    }
    hn::StoreU(hn::Zero(D()), D(), sums + length);

    T* const out = reinterpret_cast<T*>(row.out);
    if constexpr (!kIsFloat) {
      if (row.channels == 1) return along_pixels(row, sums, out);
    }
    // A pixel's last vector runs over into the next pixels, which are written later.
    const int64_t end = row.width * row.channels;
    for (int64_t pixel = 0; pixel < row.width; ++pixel) {
      for (int64_t channel = 0; channel < row.channels; channel += kLanes) {
        const auto term = [&](int64_t tap) HWY_ATTR {
          const int64_t entry = tap * row.padded_width + pixel;
          return hn::Mul(hn::LoadU(D(), sums + row.column_sources[entry] * row.channels + channel),
                         spread(row.column_weights[entry]));
        };
        const int64_t at = pixel * row.channels + channel;
        store(sum_of(row.column_taps, term), out + at, end - at);
      }
    }
  }

  static HWY_INLINE void along_pixels(const PixelRow& row, const double* sums, T* out) {
    for (int64_t pixel = 0; pixel < row.width; pixel += kLanes) {
      const auto term = [&](int64_t tap) HWY_ATTR {
        const int64_t entry = tap * row.padded_width + pixel;
        return hn::Mul(
            hn::GatherIndex(D(), sums, hn::LoadU(hn::RebindToSigned<D>(), row.column_sources + entry)),
            hn::LoadU(D(), row.column_weights + entry));
      };
      store(sum_of(row.column_taps, term), out + pixel, row.width - pixel);
    }
  }
};

template <class T>
void interpolate_row(const PixelRow& row) {
  (row.row_taps == 2 && row.column_taps == 2 ? Interpolation<T, 2>::run : Interpolation<T, 0>::run)(row);
}

}  // namespace

constexpr InterpolateRow kFloatRow = interpolate_row<float>;
constexpr InterpolateRow kUnsignedRow = interpolate_row<uint8_t>;
constexpr InterpolateRow kSignedRow = interpolate_row<int8_t>;

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

InterpolateRow interpolate_row_function(DType dtype, Isa isa) {
  if (dtype == DType::kF32) return NPURT_FOR_ISA(isa, kFloatRow);
  return dtype == DType::kU8 ? NPURT_FOR_ISA(isa, kUnsignedRow) : NPURT_FOR_ISA(isa, kSignedRow);
}

}  // namespace npurt::cpu
#endif
