#include "backends/cpu/gemm/simd/requantize.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/requantize.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/byte_rows.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using Kind = Widening::Kind;
using Operation = Requantization::Operation;
// A pass takes as many rows at a time as fill a vector of bytes, and the last ones singly.
using Wide = hn::ScalableTag<float>;
using Narrow = hn::FixedTag<float, 4>;

// A comparison of floats would be repeated inside the loops, on the vector pipes.
bool is_one(float number) { return std::bit_cast<int32_t>(number) == std::bit_cast<int32_t>(1.0F); }

// As many floats as a vector has bytes, in the order of rows.
template <class D>
struct Floats {
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr int64_t kRows = kLanes / 4;
  static constexpr int64_t row_of(int vector) { return vector * kLanes / 16; }
  static constexpr int64_t lane_of(int vector) { return vector * kLanes % 16; }

  hn::Vec<D> x[4];
};

#define NPURT_EACH_VECTOR NPURT_UNROLLED for (int v = 0; v < 4; ++v)

template <class D>
HWY_INLINE void load_sums(D d, const ScaledSums& sums, int64_t row, Floats<D>& f) {
  NPURT_EACH_VECTOR f.x[v] =
      hn::Mul(hn::ConvertTo(d, hn::LoadU(hn::RebindToSigned<D>(), sums.sums + row * 16 + v * f.kLanes)),
              hn::LoadU(d, sums.scales + f.lane_of(v)));
  if (sums.row_scales != nullptr) {
    NPURT_EACH_VECTOR f.x[v] = hn::Mul(f.x[v], hn::Set(d, sums.row_scales[row + f.row_of(v)]));
  }
  if (sums.biases != nullptr) {
    NPURT_EACH_VECTOR f.x[v] = hn::Add(f.x[v], hn::LoadU(d, sums.biases + f.lane_of(v)));
  }
}

template <class D>
struct Widener {
  // A byte in the low bits of kRounder is a float already.
  HWY_INLINE explicit Widener(const Widening& widening)
      : kind(widening.kind),
        is_scaled(!is_one(widening.scale)),
        high_bits(as_ints(hn::Set(D(), kRounder + (kind == Kind::kSigned ? 128 : 0)))),
        zero(hn::Add(as_floats(high_bits), hn::Set(D(), static_cast<float>(widening.zero_point)))),
        scale(hn::Set(D(), widening.scale)) {}

  HWY_INLINE auto bytes(const Panels<std::byte>& from, int64_t row, int vector) const {
    const std::byte* first = from.data + (row + Floats<D>::row_of(vector)) * from.row_stride;
    return hn::PromoteTo(hn::RebindToSigned<D>(),
                         hn::LoadU(hn::Rebind<uint8_t, D>(),
                                   reinterpret_cast<const uint8_t*>(first) + Floats<D>::lane_of(vector)));
  }

  HWY_INLINE void load(const Panels<std::byte>& from, int64_t row, Floats<D>& f) const {
    if (kind == Kind::kFloats) {
      NPURT_EACH_VECTOR f.x[v] =
          hn::LoadU(D(), reinterpret_cast<const float*>(from.data + (row + f.row_of(v)) * from.row_stride) +
                             f.lane_of(v));
    } else {
      NPURT_EACH_VECTOR f.x[v] = hn::Sub(as_floats(hn::Xor(bytes(from, row, v), high_bits)), zero);
    }
    apply_scale(f);
  }

  HWY_INLINE void apply_scale(Floats<D>& f) const {
    if (!is_scaled) return;
    NPURT_EACH_VECTOR f.x[v] = hn::Mul(f.x[v], scale);
  }

  Kind kind;
  bool is_scaled;
  hn::Vec<hn::RebindToSigned<D>> high_bits;
  hn::Vec<D> zero;
  hn::Vec<D> scale;
};

// Whether saturation alone does the work of the lower bound, and takes NaN to the byte 0.
bool saturation_suffices(const ByteRounding& rounding) {
  return HWY_ARCH_X86 && !rounding.is_signed && rounding.lowest <= static_cast<float>(-rounding.zero_point);
}

template <class D>
struct Rounder {
  using Bytes = hn::Repartition<uint8_t, D>;
  using Levels = hn::Repartition<int16_t, D>;

  HWY_INLINE explicit Rounder(const ByteRounding& rounding)
      : is_plain(saturation_suffices(rounding)),
        flips(hn::Set(Bytes(), rounding.is_signed ? 0x80 : 0)),
        zero_level(hn::Set(Levels(), rounding.zero_point + (rounding.is_signed ? 128 : 0))),
        lowest(hn::Set(D(), rounding.lowest)),
        highest(hn::Set(D(), std::min(rounding.highest, 1024.0F))),
        for_nan(hn::Set(D(), static_cast<float>(-rounding.zero_point))) {}

  HWY_INLINE hn::Vec<Bytes> operator()(Floats<D>& f) const {
    if (is_plain) {
      NPURT_EACH_VECTOR f.x[v] = at_most(f.x[v], highest);
      return round_to_bytes(D(), f.x, zero_level);
    }
    NPURT_EACH_VECTOR f.x[v] =
        hn::IfThenElse(hn::IsNaN(f.x[v]), for_nan, hn::Min(hn::Max(f.x[v], lowest), highest));
    return hn::Xor(round_to_bytes(D(), f.x, zero_level), flips);
  }

  bool is_plain;
  hn::Vec<Bytes> flips;
  hn::Vec<Levels> zero_level;
  hn::Vec<D> lowest;
  hn::Vec<D> highest;
  hn::Vec<D> for_nan;
};

// Whether no int32 times one of these is NaN, or too large for int32.
bool are_small(const float* scales) {
  const Wide d;
  bool small = true;
  NPURT_UNROLLED for (size_t i = 0; i < 16; i += hn::MaxLanes(d)) small &=
      hn::AllTrue(d, hn::Le(hn::Abs(hn::LoadU(d, scales + i)), hn::Set(d, 0.5F)));
  return small;
}

// Most layers do no more than this. With small scales, the bounds can wait for the bytes. Like the other
// loops, it takes whole vectors of rows, and returns the first row that is left.
template <bool kOnlySaturates>
int64_t round_sums(const ByteRounding& rounding, const PassArgs& args) {
  const Wide d;
  const Rounder<Wide> rounder(rounding);
  const auto level_of = [&](hn::Vec<Wide> x) HWY_ATTR {
    const hn::Vec<Wide> all[] = {x, x, x, x};
    return round_to_bytes(d, all, rounder.zero_level);
  };
  const auto lowest = level_of(hn::Min(rounder.lowest, rounder.highest));
  const auto highest = level_of(rounder.highest);
  const int32_t* sums = args.sums->sums;
  const Panels<std::byte> target = args.target;
  Floats<Wide> scales;
  NPURT_EACH_VECTOR scales.x[v] = hn::LoadU(d, args.sums->scales + scales.lane_of(v));
  const int64_t end = args.rows - args.rows % Floats<Wide>::kRows;
  for (int64_t row = 0; row < end; row += Floats<Wide>::kRows) {
    Floats<Wide> f;
    NPURT_EACH_VECTOR f.x[v] = hn::Mul(
        hn::ConvertTo(d, hn::LoadU(hn::RebindToSigned<Wide>(), sums + row * 16 + v * f.kLanes)), scales.x[v]);
    auto bytes = round_to_bytes(d, f.x, rounder.zero_level);
    if (!kOnlySaturates) bytes = hn::Xor(hn::Min(hn::Max(bytes, lowest), highest), rounder.flips);
    store_rows(bytes, target.data + row * target.row_stride, target.row_stride);
  }
  return end;
}

int64_t round_sums(const ByteRounding& rounding, const PassArgs& args) {
  const bool only_saturates =
      !rounding.is_signed && rounding.lowest == -kInfinity && rounding.highest == kInfinity;
  return only_saturates ? round_sums<true>(rounding, args) : round_sums<false>(rounding, args);
}

template <class D, bool kOfSums>
HWY_NOINLINE int64_t requantize_rows(const Requantization& shared_steps, const PassArgs& shared,
                                     int64_t row) {
  // Local copies, which the stores cannot alias.
  const PassArgs args = shared;
  const Requantization steps = shared_steps;
  const ScaledSums sums = kOfSums ? *shared.sums : ScaledSums{};
  const D d;
  const Widener<D> source(steps.source);
  const Widener<D> operand(steps.operand);
  const Rounder<D> rounder(steps.rounding.value_or(ByteRounding()));
  const bool divides = !is_one(steps.divisor);
  for (; row + Floats<D>::kRows <= args.rows; row += Floats<D>::kRows) {
    Floats<D> f;
    if constexpr (kOfSums) {
      load_sums(d, sums, row, f);
      source.apply_scale(f);
    } else if (source.kind == Kind::kTable) {
      NPURT_EACH_VECTOR f.x[v] =
          hn::GatherIndex(d, reinterpret_cast<const float*>(args.table), source.bytes(args.source, row, v));
    } else {
      source.load(args.source, row, f);
    }
    if (steps.operation != Operation::kNone) {
      Floats<D> g;
      operand.load(args.operand, row, g);
      if (steps.operation == Operation::kAdd) {
        NPURT_EACH_VECTOR f.x[v] = hn::Add(f.x[v], g.x[v]);
      } else if (steps.operation == Operation::kMultiply) {
        NPURT_EACH_VECTOR f.x[v] = hn::Mul(f.x[v], g.x[v]);
      } else {
        NPURT_EACH_VECTOR f.x[v] =
            hn::IfThenElse(hn::Lt(f.x[v], hn::Zero(d)), hn::Mul(f.x[v], g.x[v]), f.x[v]);
      }
    }
    if (divides) {
      NPURT_EACH_VECTOR f.x[v] = hn::Div(f.x[v], hn::Set(d, steps.divisor));
    }
    std::byte* target = args.target.data + row * args.target.row_stride;
    if (steps.rounding) {
      store_rows(rounder(f), target, args.target.row_stride);
    } else {
      NPURT_EACH_VECTOR hn::StoreU(
          f.x[v], d, reinterpret_cast<float*>(target + f.row_of(v) * args.target.row_stride) + f.lane_of(v));
    }
  }
  return row;
}

#undef NPURT_EACH_VECTOR

void requantize(const Requantization& steps, const PassArgs& args) {
  if (args.sums == nullptr) {
    const int64_t row = requantize_rows<Wide, false>(steps, args, 0);
    if (row < args.rows) requantize_rows<Narrow, false>(steps, args, row);
    return;
  }
  if (args.rows < Floats<Wide>::kRows) {
    requantize_rows<Narrow, true>(steps, args, 0);
    return;
  }
  const bool only_rounds = args.sums->biases == nullptr && args.sums->row_scales == nullptr &&
                           steps.source.scale == 1 && steps.operation == Operation::kNone &&
                           steps.divisor == 1 && steps.rounding && are_small(args.sums->scales);
  const int64_t row =
      only_rounds ? round_sums(*steps.rounding, args) : requantize_rows<Wide, true>(steps, args, 0);
  if (row < args.rows) requantize_rows<Narrow, true>(steps, args, row);
}

// A shuffle reads 16 entries by an index's low bits, or gives zero where its top bit is set. So two read
// either half of the table, and the three bits between choose among eight such pairs.
template <int kBits, class V>
HWY_INLINE V entries(const int8_t* table, V index, V low, V flipped) {
  const hn::DFromV<V> d;
  if constexpr (kBits == 0) {
    return hn::Or(hn::TableLookupBytesOr0(hn::LoadDup128(d, table), low),
                  hn::TableLookupBytesOr0(hn::LoadDup128(d, table + 128), flipped));
  } else {
    const V doubled = hn::Add(index, index);
    const V clear = entries<kBits - 1>(table, doubled, low, flipped);
    return hn::IfThenElse(hn::Lt(doubled, hn::Zero(d)),
                          entries<kBits - 1>(table + (8 << kBits), doubled, low, flipped), clear);
  }
}

template <class D>
HWY_INLINE int64_t look_up_rows(D d, const PassArgs args, int64_t row) {
  constexpr int64_t kRows = hn::MaxLanes(D()) / 16;
  for (; row + kRows <= args.rows; row += kRows) {
    auto bytes = load_rows(d, args.source.data + row * args.source.row_stride, args.source.row_stride);
    if (args.table != nullptr) {
      const auto low = HWY_ARCH_X86 ? bytes : hn::And(bytes, hn::Set(d, -128 + 15));
      bytes =
          entries<3>(reinterpret_cast<const int8_t*>(args.table), bytes, low, hn::Xor(low, hn::Set(d, -128)));
    }
    store_rows(bytes, args.target.data + row * args.target.row_stride, args.target.row_stride);
  }
  return row;
}

void look_up(const PassArgs& args) {
  look_up_rows(hn::FixedTag<int8_t, 16>(), args, look_up_rows(hn::ScalableTag<int8_t>(), args, 0));
}

// Without kFinishes there are no row scales, addends or bounds.
template <bool kFinishes>
void scale_rows(const ScaledSums sums, int64_t rows, const PanelOutput out) {
  const Wide d;
  constexpr int64_t kLanes = hn::MaxLanes(Wide());
  constexpr int kPerPanel = 16 / kLanes;
  hn::Vec<Wide> scales[kPerPanel];
  hn::Vec<Wide> biases[kPerPanel];
  NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
    scales[v] = hn::LoadU(d, sums.scales + v * kLanes);
    // Adding -0 changes no number, not even the sign of a zero.
    biases[v] = sums.biases != nullptr ? hn::LoadU(d, sums.biases + v * kLanes) : hn::Set(d, -0.0F);
  }
  for (int64_t row = 0; row < rows; ++row) {
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
      const auto numbers = hn::LoadU(hn::RebindToSigned<Wide>(), sums.sums + row * 16 + v * kLanes);
      auto x = hn::Mul(hn::ConvertTo(d, numbers), scales[v]);
      if (kFinishes && sums.row_scales != nullptr) x = hn::Mul(x, hn::Set(d, sums.row_scales[row]));
      x = hn::Add(x, biases[v]);
      if constexpr (kFinishes) {
        NPURT_UNROLLED for (const Panels<const float>& addend : out.addends) {
          if (addend.data != nullptr)
            x = hn::Add(x, hn::LoadU(d, addend.data + row * addend.row_stride + v * kLanes));
        }
        x = at_most(at_least(x, hn::Set(d, out.lowest)), hn::Set(d, out.highest));
      }
      hn::StoreU(x, d, out.target.data + row * out.target.row_stride + v * kLanes);
    }
  }
}

void scale(const ScaledSums& sums, int64_t rows, const PanelOutput& out) {
  const bool finishes = sums.row_scales != nullptr || out.addends[0].data != nullptr ||
                        out.addends[1].data != nullptr || out.lowest != -kInfinity ||
                        out.highest != kInfinity;
  finishes ? scale_rows<true>(sums, rows, out) : scale_rows<false>(sums, rows, out);
}

}  // namespace

constexpr RequantizeKernels kRequantizeKernels{scale, requantize, look_up};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

RequantizeKernels requantize_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kRequantizeKernels); }

}  // namespace npurt::cpu
#endif
