// Casts between dtypes: the common pairs on vectors, the rest one element at a time.
#include <algorithm>

#include "backends/cpu/vm/simd/maps.h"
#include "formats/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/casts.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/byte_rows.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

template <class T, class V>
using Like = hn::Rebind<T, hn::DFromV<V>>;

struct Widen {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return hn::PromoteTo(Like<int32_t, V>(), x);
  }
};

struct IntToFloat {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return hn::ConvertTo(Like<float, V>(), x);
  }
};

struct ByteToFloat {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return IntToFloat::apply(Widen::apply(x));
  }
};

struct FloatToInt {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return hn::ConvertTo(Like<int32_t, V>(), hn::IfThenZeroElse(hn::IsNaN(x), x));
  }
};

template <class Byte>
struct FloatToByte {
  template <class V>
  static HWY_INLINE V bounded(V x) {
    // On x86, NaN converts to the least integer, as whatever underflows does, and that saturates to 0.
    if constexpr (!HWY_ARCH_X86 || hwy::IsSigned<Byte>()) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
    return at_most(x, splat(x, std::numeric_limits<Byte>::max()));
  }

  template <class V>
  static HWY_INLINE auto apply(V x) {
    const V number = hn::IfThenZeroElse(hn::IsNaN(x), x);
    return hn::DemoteTo(Like<Byte, V>(), hn::ConvertTo(Like<int32_t, V>(), bounded(number)));
  }

  // Four vectors at a time share their shuffles. Returns how many elements it cast.
  template <class D>
  static HWY_INLINE int64_t apply_to_most(D d, const float* in, Byte* out, int64_t count) {
    constexpr int64_t kLanes = hn::MaxLanes(D());
    constexpr uint8_t kOffset = hwy::IsSigned<Byte>() ? 128 : 0;
    const hn::Repartition<uint8_t, D> d8;
    const auto offset = hn::Set(hn::Repartition<int16_t, D>(), kOffset);
    int64_t at = 0;
    for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
      hn::Vec<D> x[4];
      NPURT_UNROLLED for (int k = 0; k < 4; ++k) x[k] =
          hn::Trunc(bounded(hn::LoadU(d, in + at + k * kLanes)));
      hn::StoreU(hn::Xor(round_to_bytes(d, x, offset), hn::Set(d8, kOffset)), d8,
                 reinterpret_cast<uint8_t*>(out + at));
    }
    return at;
  }
};

struct NonZero {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    const Like<int32_t, V> di;
    const auto is_zero = hn::RebindMask(di, hn::Eq(x, hn::Zero(hn::DFromV<V>())));
    return hn::DemoteTo(Like<uint8_t, V>(), hn::IfThenZeroElse(is_zero, hn::Set(di, 1)));
  }
};

// A caller's bool may be any byte.
struct BoolToInt {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return hn::Min(Widen::apply(x), hn::Set(Like<int32_t, V>(), 1));
  }
};

struct Bf16ToFloat {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    return as_floats(hn::ShiftLeft<16>(Widen::apply(x)));
  }
};

struct FloatToBf16 {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    const Like<uint32_t, V> du;
    const auto bits = hn::BitCast(du, x);
    const auto to_even = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1)), hn::Set(du, 0x7fff));
    const auto rounded = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), hn::Or(bits, hn::Set(du, 0x400000)),
                                        hn::Add(bits, to_even));
    return hn::DemoteTo(Like<uint16_t, V>(), as_ints(hn::ShiftRight<16>(rounded)));
  }
};

// Highway's emulation of these two knows neither infinity nor NaN.
struct F16ToFloat {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    const Like<int32_t, V> di;
    const auto bits = Widen::apply(x);
    const auto size = hn::And(bits, hn::Set(di, 0x7fff));
    const auto rebias = hn::IfThenElse(hn::Gt(size, hn::Set(di, 0x7bff)), hn::Set(di, (255 - 31) << 23),
                                       hn::Set(di, (127 - 15) << 23));
    const auto whole = IntToFloat::apply(size);
    const auto magnitude =
        hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x400)), as_ints(hn::Mul(whole, splat(whole, 0x1p-24F))),
                       hn::Add(hn::ShiftLeft<13>(size), rebias));
    return as_floats(hn::Or(magnitude, hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }
};

struct FloatToF16 {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    const Like<int32_t, V> di;
    const V size = hn::Abs(x);
    const auto bits = as_ints(at_most(size, splat(x, 65536)));
    const auto to_even =
        hn::Add(hn::And(hn::ShiftRight<13>(bits), hn::Set(di, 1)), hn::Set(di, 0xfff - ((127 - 15) << 23)));
    // The last place of 0.5 is that of a denormal half, so the addition rounds as needed.
    const auto denormal = hn::Sub(as_ints(hn::Add(size, splat(x, 0.5F))), as_ints(splat(x, 0.5F)));
    auto half = hn::IfThenElse(hn::RebindMask(di, hn::Lt(size, splat(x, 0x1p-14F))), denormal,
                               hn::ShiftRight<13>(hn::Add(bits, to_even)));
    half = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(x)), hn::Set(di, 0x7e00), half);
    return hn::DemoteTo(Like<uint16_t, V>(),
                        hn::Or(half, hn::And(hn::ShiftRight<16>(as_ints(x)), hn::Set(di, 0x8000))));
  }
};

template <class Cast, class In, class Out, class D>
HWY_INLINE void cast_row(D /*d*/, const In* in, Out* out, int64_t count) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  int64_t i = 0;
  if constexpr (kLanes > 1 && requires { &Cast::template apply_to_most<D>; })
    i = Cast::apply_to_most(D(), in, out, count);
  for (; i < count; i += kLanes) {
    // The last vector overlaps the one before it.
    const int64_t at = std::min(i, count - kLanes);
    hn::StoreU(Cast::apply(hn::LoadU(hn::Rebind<In, D>(), in + at)), hn::Rebind<Out, D>(), out + at);
  }
}

template <class Cast, class In, class Out>
void cast_tile(const MapArgs& args) {
  const hn::ScalableTag<float> d;
  for (int64_t o = 0; o < args.outer; ++o) {
    const In* in = reinterpret_cast<const In*>(args.in[0].data) + o * args.in[0].stride;
    Out* out = reinterpret_cast<Out*>(args.out) + o * args.out_stride;
    if (args.inner >= hn::MaxLanes(d)) {
      cast_row<Cast>(d, in, out, args.inner);
    } else {
      cast_row<Cast>(hn::CappedTag<float, 1>(), in, out, args.inner);
    }
  }
}

// Few processors convert 64 bits in vectors, but indices and counts fit the lower half.
void cast_int64_to_float(const MapArgs& args) {
  const hn::ScalableTag<int32_t> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  for (int64_t o = 0; o < args.outer; ++o) {
    const int64_t* in = reinterpret_cast<const int64_t*>(args.in[0].data) + o * args.in[0].stride;
    float* out = reinterpret_cast<float*>(args.out) + o * args.out_stride;
    const auto halves = [&](int64_t at) HWY_ATTR {
      return hn::BitCast(d, hn::LoadU(hn::ScalableTag<int64_t>(), in + at));
    };
    int64_t i = 0;
    for (; i + kLanes <= args.inner; i += kLanes) {
      const auto first = halves(i);
      const auto second = halves(i + kLanes / 2);
      const auto lower = hn::ConcatEven(d, second, first);
      if (!hn::AllTrue(d, hn::Eq(hn::ConcatOdd(d, second, first), hn::BroadcastSignBit(lower)))) break;
      hn::StoreU(IntToFloat::apply(lower), hn::RebindToFloat<decltype(d)>(), out + i);
    }
    for (; i < args.inner; ++i) out[i] = static_cast<float>(static_cast<double>(in[i]));
  }
}

void cast_elements(const MapArgs& args) {
  const TileOperand& in = args.in[0];
  const bool wraps = !is_float(args.from) && is_integer(args.to);
  for (int64_t o = 0; o < args.outer; ++o) {
    for (int64_t i = 0; i < args.inner; ++i) {
      if (wraps) {
        store_int(args.to, args.out, o * args.out_stride + i,
                  load_int(args.from, in.data, o * in.stride + i));
      } else {
        store_double(args.to, args.out, o * args.out_stride + i,
                     load_double(args.from, in.data, o * in.stride + i));
      }
    }
  }
}

struct Entry {
  DType from;
  DType to;
  MapFunction function;
};

constexpr Entry kCasts[] = {
    {DType::kF16, DType::kF32, cast_tile<F16ToFloat, uint16_t, float>},
    {DType::kF32, DType::kF16, cast_tile<FloatToF16, float, uint16_t>},
    {DType::kBF16, DType::kF32, cast_tile<Bf16ToFloat, uint16_t, float>},
    {DType::kF32, DType::kBF16, cast_tile<FloatToBf16, float, uint16_t>},
    {DType::kI32, DType::kF32, cast_tile<IntToFloat, int32_t, float>},
    {DType::kI64, DType::kF32, cast_int64_to_float},
    {DType::kI32, DType::kBool, cast_tile<NonZero, int32_t, uint8_t>},
    {DType::kF32, DType::kI32, cast_tile<FloatToInt, float, int32_t>},
    {DType::kBool, DType::kI32, cast_tile<BoolToInt, uint8_t, int32_t>},
    {DType::kU8, DType::kF32, cast_tile<ByteToFloat, uint8_t, float>},
    {DType::kI8, DType::kF32, cast_tile<ByteToFloat, int8_t, float>},
    {DType::kF32, DType::kU8, cast_tile<FloatToByte<uint8_t>, float, uint8_t>},
    {DType::kF32, DType::kI8, cast_tile<FloatToByte<int8_t>, float, int8_t>},
    {DType::kF32, DType::kBool, cast_tile<NonZero, float, uint8_t>},
};

}  // namespace

MapFunction find_cast(DType from, DType to, Isa isa) {
  for (const Entry& entry : kCasts) {
    if (entry.from == from && entry.to == to) return entry.function;
  }
  const auto is_whole_bytes = [](DType dtype) { return is_integer(dtype) && dtype_bits(dtype) >= 8; };
  const bool has_loop = is_whole_bytes(from) ? is_whole_bytes(to) || to == DType::kBool || to == DType::kF32
                                             : from == DType::kF32 && is_whole_bytes(to);
  return has_loop ? integer_cast(from, to, isa) : cast_elements;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

MapFunction cast_function(DType from, DType to, Isa isa) {
  return NPURT_FOR_ISA(isa, find_cast)(from, to, isa);
}

}  // namespace npurt::cpu
#endif
