#include "backends/cpu/select/simd/keys.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/select/simd/keys.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Key>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<Key>());

template <typename T, bool kTruths, class D>
HWY_INLINE hn::Vec<D> keys_of(D d, const T* elements, hn::Vec<D> flip, hn::Vec<D> nan_key) {
  const auto loaded = hn::LoadU(hn::Rebind<T, D>(), elements);
  hn::Vec<D> keys;
  if constexpr (sizeof(T) == 1) {
    keys = hn::PromoteTo(d, loaded);
  } else {
    keys = hn::BitCast(d, loaded);
  }
  if constexpr (std::is_same_v<T, float>) {
    const auto sign = hn::BroadcastSignBit(keys);
    keys = hn::And(keys, hn::Set(d, 0x7fffffff));
    if constexpr (!kTruths) {
      const auto is_nan = hn::Gt(keys, hn::Set(d, 0x7f800000));
      return hn::IfThenElse(is_nan, nan_key, hn::Xor(hn::Sub(hn::Xor(keys, sign), sign), flip));
    }
  }
  if constexpr (kTruths) keys = hn::IfThenZeroElse(hn::Eq(keys, hn::Zero(d)), hn::Set(d, 1));
  return hn::Xor(keys, flip);
}

// Takes whole vectors from element `i` on, and returns where they end.
template <typename T, bool kTruths, class D, typename Key>
HWY_INLINE int64_t load_vectors(D d, const T* elements, int64_t i, int64_t count, KeyOrder order, Key* keys) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  using Limits = std::numeric_limits<Key>;
  const auto flip = hn::Set(d, order.is_reversed ? -1 : 0);
  const auto nan_key = hn::Set(d, order.nan_is_greatest ? Limits::max() : Limits::min());
  for (; i + kStep <= count; i += kStep)
    hn::StoreU(keys_of<T, kTruths>(d, elements + i, flip, nan_key), d, keys + i);
  return i;
}

template <typename T, bool kTruths, typename Key>
void load(const std::byte* bytes, int64_t count, KeyOrder order, Key* keys) {
  const auto* elements = reinterpret_cast<const T*>(bytes);
  const int64_t done = load_vectors<T, kTruths>(hn::ScalableTag<Key>(), elements, 0, count, order, keys);
  load_vectors<T, kTruths>(hn::CappedTag<Key, 1>(), elements, done, count, order, keys);
}

// Takes keys that lie after all those that were seen so far.
template <bool kLast, class V>
HWY_INLINE void take_in(V keys, V here, V& maxima, V& positions) {
  positions = kLast ? hn::IfThenElse(hn::Gt(maxima, keys), positions, here)
                    : hn::IfThenElse(hn::Gt(keys, maxima), here, positions);
  maxima = hn::Max(maxima, keys);
}

template <bool kLast, typename Key>
HWY_INLINE int64_t short_row_maximum(const Key* keys, int64_t length) {
  Key maximum = keys[0];
  int64_t position = 0;
  for (int64_t i = 1; i < length; ++i) {
    // A branch here would be taken at random.
    const int64_t wins = kLast ? keys[i] >= maximum : keys[i] > maximum;
    position += -wins & (i - position);
    maximum = std::max(maximum, keys[i]);
  }
  return position;
}

// The row holds a vector or more.
template <bool kLast, class D, typename Key>
HWY_INLINE int64_t row_maximum(D d, const Key* keys, int64_t length) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  const auto lanes = hn::Iota(d, 0);
  auto maxima = hn::LoadU(d, keys);
  auto positions = lanes;
  auto here = lanes;
  // The last vector overlaps the one before.
  const int64_t last = length - kStep;
  for (int64_t i = kStep; i < last; i += kStep) {
    here = hn::Add(here, hn::Set(d, kStep));
    take_in<kLast>(hn::LoadU(d, keys + i), here, maxima, positions);
  }
  take_in<kLast>(hn::LoadU(d, keys + last), hn::Add(lanes, hn::Set(d, last)), maxima, positions);
  const auto wins = hn::Eq(maxima, hn::MaxOfLanes(d, maxima));
  return hn::GetLane(kLast ? hn::MaxOfLanes(d, hn::IfThenElseZero(wins, positions))
                           : hn::MinOfLanes(d, hn::IfThenElse(wins, positions, hn::Set(d, length))));
}

template <bool kLast, typename Key>
void row_maxima_taking(const Key* keys, int64_t rows, int64_t length, int64_t* positions) {
  for (int64_t row = 0; row < rows; ++row, keys += length) {
    if (length >= kLanes<Key>) {
      positions[row] = row_maximum<kLast>(hn::ScalableTag<Key>(), keys, length);
    } else if (length >= 4) {
      positions[row] = row_maximum<kLast>(hn::CappedTag<Key, 4>(), keys, length);
    } else {
      positions[row] = short_row_maximum<kLast>(keys, length);
    }
  }
}

template <typename Key>
void row_maxima(const Key* keys, int64_t rows, int64_t length, bool takes_last, int64_t* positions) {
  (takes_last ? row_maxima_taking<true, Key> : row_maxima_taking<false, Key>)(keys, rows, length, positions);
}

template <bool kLast, typename Key>
void update_maxima_taking(const Key* keys, int64_t count, Key position, Key* maxima, Key* positions) {
  const hn::ScalableTag<Key> d;
  for (int64_t i = 0; i < count; i += kLanes<Key>) {
    auto greatest = hn::LoadU(d, maxima + i);
    auto where = hn::LoadU(d, positions + i);
    take_in<kLast>(hn::LoadU(d, keys + i), hn::Set(d, position), greatest, where);
    hn::StoreU(greatest, d, maxima + i);
    hn::StoreU(where, d, positions + i);
  }
}

template <typename Key>
void update_maxima(const Key* keys, int64_t count, Key position, bool takes_last, Key* maxima,
                   Key* positions) {
  const auto update = takes_last ? update_maxima_taking<true, Key> : update_maxima_taking<false, Key>;
  update(keys, count, position, maxima, positions);
}

template <typename Key>
int64_t count_above(const Key* keys, int64_t count, Key floor) {
  const hn::ScalableTag<Key> d;
  int64_t found = 0;
  int64_t i = 0;
  for (; i + kLanes<Key> <= count; i += kLanes<Key>)
    found += hn::CountTrue(d, hn::Gt(hn::LoadU(d, keys + i), hn::Set(d, floor)));
  for (; i < count; ++i) found += keys[i] > floor ? 1 : 0;
  return found;
}

template <typename Key>
int64_t find_above(const Key* keys, int64_t count, Key floor, int64_t first, int64_t* positions) {
  const hn::ScalableTag<Key> d;
  int64_t found = 0;
  // Lanes are collected into a word of bits, since each loop over set bits ends in a wrong prediction.
  for (int64_t start = 0; start < count; start += 64) {
    const int64_t width = std::min<int64_t>(64, count - start);
    uint64_t word = 0;
    int64_t i = 0;
    for (; i + kLanes<Key> <= width; i += kLanes<Key>) {
      uint8_t bits[8];
      hn::StoreMaskBits(d, hn::Gt(hn::LoadU(d, keys + start + i), hn::Set(d, floor)), bits);
      word |= uint64_t{bits[0]} << i;
      if constexpr (kLanes < Key >> 8) word |= uint64_t{bits[1]} << (i + 8);
    }
    for (; i < width; ++i) word |= uint64_t{keys[start + i] > floor} << i;
    for (; word != 0; word &= word - 1) positions[found++] = first + start + std::countr_zero(word);
  }
  return found;
}

template <typename T, typename Key, bool kIsBool = false>
constexpr KeyKernels<Key> kKernels{load<T, kIsBool, Key>, load<T, true, Key>, row_maxima<Key>,
                                   update_maxima<Key>,    count_above<Key>,   find_above<Key>};

}  // namespace

KeyKernels<int32_t> narrow_key_kernels(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return kKernels<float, int32_t>;
    case DType::kI32:
      return kKernels<int32_t, int32_t>;
    case DType::kI8:
      return kKernels<int8_t, int32_t>;
    case DType::kU8:
      return kKernels<uint8_t, int32_t>;
    default:
      return kKernels<uint8_t, int32_t, true>;
  }
}

KeyKernels<int64_t> wide_key_kernels() { return kKernels<int64_t, int64_t>; }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

template <>
KeyKernels<int32_t> key_kernels(Isa isa, DType dtype) {
  return NPURT_FOR_ISA(isa, narrow_key_kernels)(dtype);
}

template <>
KeyKernels<int64_t> key_kernels(Isa isa, DType /*dtype*/) {
  return NPURT_FOR_ISA(isa, wide_key_kernels)();
}

}  // namespace npurt::cpu
#endif
