// Integer arithmetic, casts and reductions, each at its own width. Highway lacks many of these on 8 and 64
// bits, so they are loops of a fixed length, which the compiler vectorises for each target.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/vm/simd/maps.h"
#include "backends/cpu/vm/simd/reductions.h"
#include "base/error.h"
#include "graph/built_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/integer_maps.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vm/simd/integer_ops.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace integer {
namespace {

using dvm::Opcode;

constexpr int64_t kRun = 32;

// An operand's run at i begins at data[i & mask], so that one run can stand for a repeated element.
struct Row {
  const std::byte* data;
  int64_t mask;
};

// For at least a run.
using RowFunction = void (*)(const Row* in, std::byte* out, int64_t count);

// The sizes of the result's elements, and then of the operands'; 0 where there is none.
using ElementBytes = std::array<uint8_t, 4>;

// Repeated elements, and rows shorter than a run, go through buffers.
HWY_NOINLINE void map_rows(const MapArgs& args, RowFunction function, ElementBytes bytes) {
  HWY_ALIGN std::byte buffers[4][kRun * sizeof(int64_t)];
  const bool is_short = args.inner < kRun;
  for (size_t k = 1; is_short && k < bytes.size(); ++k) std::memset(buffers[k], 0, kRun * bytes[k]);
  for (int64_t o = 0; o < args.outer; ++o) {
    Row rows[3];
    for (size_t k = 0; k < args.in.size() && bytes[k + 1] != 0; ++k) {
      const TileOperand& in = args.in[k];
      const int64_t size = bytes[k + 1];
      const std::byte* data = in.data + o * in.stride * size;
      std::byte* buffer = buffers[k + 1];
      rows[k] = in.step == 0 || is_short ? Row{buffer, 0} : Row{data, -1};
      if (in.step != 0 && is_short) std::memcpy(buffer, data, args.inner * size);
      if (in.step != 0 || (o > 0 && in.stride == 0)) continue;
      uint64_t word = 0;
      std::memcpy(&word, data, size);
      for (int64_t filled = size; filled < 8; filled *= 2) word |= word << 8 * filled;
      for (int64_t at = 0; at < kRun * size; at += 8) std::memcpy(buffer + at, &word, 8);
    }
    std::byte* out = args.out + o * args.out_stride * bytes[0];
    function(rows, is_short ? buffers[0] : out, std::max(args.inner, kRun));
    if (is_short) std::memcpy(out, buffers[0], args.inner * bytes[0]);
  }
}

// Few processors divide or convert 64 bits in vectors, but indices and counts are small. A run whose operands
// all fit 32 bits takes kOnWords, where there is one.
template <auto kFunction, auto kOnWords>
struct Map;

template <class Out, class... In, Out (*kFunction)(In...), auto kOnWords>
struct Map<kFunction, kOnWords> {
  static HWY_INLINE void run(Out* HWY_RESTRICT out, const In* HWY_RESTRICT... in) {
    if constexpr (!std::is_null_pointer_v<decltype(kOnWords)>) {
      decltype((exceeds_word(*in) | ...)) excess = 0;
      for (int64_t i = 0; i < kRun; ++i) excess |= (exceeds_word(in[i]) | ...);
      if (excess == 0) {
        for (int64_t i = 0; i < kRun; ++i) out[i] = kOnWords(in[i]...);
        return;
      }
    }
    for (int64_t i = 0; i < kRun; ++i) out[i] = kFunction(in[i]...);
  }

  // The last run overlaps the one before it.
  template <size_t... kIndex>
  static HWY_INLINE void runs(Out* out, int64_t count, std::index_sequence<kIndex...> /*operands*/,
                              const Row* shared) {
    const Row in[]{shared[kIndex]...};  // A copy, which the stores cannot alias.
    for (int64_t next = 0; next < count; next += kRun) {
      const int64_t at = std::min(next, count - kRun);
      run(out + at, reinterpret_cast<const In*>(in[kIndex].data) + (at & in[kIndex].mask)...);
    }
  }

  static void row(const Row* in, std::byte* out, int64_t count) {
    runs(reinterpret_cast<Out*>(out), count, std::index_sequence_for<In...>(), in);
  }

  static void tile(const MapArgs& args) { map_rows(args, row, {sizeof(Out), sizeof(In)...}); }
};

template <auto kFunction, auto kOnWords = nullptr>
constexpr MapFunction kMap = Map<kFunction, kOnWords>::tile;

// With the shortcut where T is int64_t.
template <class T, auto kFunction, auto kOnWords>
constexpr MapFunction wide_map() {
  if constexpr (std::is_same_v<T, int64_t>)
    return kMap<kFunction, kOnWords>;
  else
    return kMap<kFunction>;
}

// Half a run's totals are taken side by side: of one row's terms, or of as many rows.
template <class T, T (*kMerge)(T, T), T kNeutral>
struct Reduce {
  static constexpr int64_t kTotals = kRun / 2;

  static HWY_INLINE void side_by_side(const T* HWY_RESTRICT in, int64_t step, int64_t count,
                                      T* HWY_RESTRICT out) {
    T totals[kTotals];
    for (T& total : totals) total = kNeutral;
    for (int64_t i = 0; i < count; ++i, in += step) {
      for (int64_t k = 0; k < kTotals; ++k) totals[k] = kMerge(totals[k], in[k]);
    }
    std::memcpy(out, totals, sizeof(totals));
  }

  static HWY_INLINE T of_row(const T* in, int64_t step, int64_t count) {
    T total = kNeutral;
    int64_t i = 0;
    if (step == 1 && count == kBlockTerms) {
      for (; i < kBlockTerms; ++i) total = kMerge(total, in[i]);
    }
    for (; step == 1 && i + kTotals <= count; i += kTotals) {
      for (int64_t k = 0; k < kTotals; ++k) total = kMerge(total, in[i + k]);
    }
    for (; i < count; ++i) total = kMerge(total, in[i * step]);
    return total;
  }

  static void blocks(const Terms& terms, std::byte* totals, float /*divisor*/) {
    const auto [data, rows, row_stride, length, step] = terms;
    auto* out = reinterpret_cast<T*>(totals);
    for (int64_t first = 0; first < length; first += kBlockTerms, out += rows) {
      const int64_t count = std::min(kBlockTerms, length - first);
      const T* in = reinterpret_cast<const T*>(data) + first * step;
      int64_t row = 0;
      for (; row_stride == 1 && row + kTotals <= rows; row += kTotals)
        side_by_side(in + row, step, count, out + row);
      for (; row < rows; ++row) out[row] = of_row(in + row * row_stride, step, count);
    }
  }
};

// choose(T()) for the dtype's T.
template <class Choose>
auto for_dtype(DType dtype, Choose choose) {
  // clang-format off
  switch (dtype) {
    case DType::kI8: return choose(int8_t{});
    case DType::kU8: return choose(uint8_t{});
    case DType::kI16: return choose(int16_t{});
    case DType::kU16: return choose(uint16_t{});
    case DType::kI32: return choose(int32_t{});
    case DType::kU32: return choose(uint32_t{});
    case DType::kI64: return choose(int64_t{});
    case DType::kU64: return choose(uint64_t{});
    default: fail(ErrorCode::kInternal, "the DVM has no integers of {}", dtype_name(dtype));
  }
  // clang-format on
}

// Where the sign makes no difference, the unsigned type serves both.
template <class T>
MapFunction arithmetic(Opcode opcode) {
  using enum Opcode;
  using U = std::make_unsigned_t<T>;
  // clang-format off
  switch (opcode) {
    case kAdd: return kMap<add<U>>;
    case kSub: return kMap<subtract<U>>;
    case kMul: return kMap<multiply<U>>;
    case kDiv: return wide_map<T, divide<T>, divide<int32_t>>();
    case kMod: if constexpr (is_built("Mod") && std::is_signed_v<T>) return wide_map<T, floored_remainder<T>, floored_remainder<int32_t>>(); [[fallthrough]];
    case kFMod: if constexpr (is_built("Mod") || is_built("FMod")) return wide_map<T, truncated_remainder<T>, truncated_remainder<int32_t>>(); break;
    case kMaximum: return kMap<larger<T>>;
    case kMinimum: return kMap<smaller<T>>;
    case kNeg: return kMap<negate<U>>;
    case kAbs: return kMap<absolute<T>>;
    case kLess: return kMap<is_less<T>>;
    case kLessEqual: return kMap<is_at_most<T>>;
    case kEqual: return kMap<is_equal<U>>;
    case kAnd: return kMap<both<U>>;
    case kOr: return kMap<either<U>>;
    case kXor: return kMap<differing<U>>;
    case kShiftLeft: if constexpr (is_built("ShiftLeft")) return kMap<shift_left<U>>; break;
    case kShiftRight: if constexpr (is_built("ShiftRight")) return kMap<shift_right<T>>; break;
    case kSelect: return kMap<choose<U>>;
    default: break;
  }
  // clang-format on
  fail(ErrorCode::kInternal, "opcode {} has no map on integers", static_cast<int>(opcode));
}

template <class T>
MapFunction cast_from(DType to) {
  using U = std::make_unsigned_t<T>;
  if (to == DType::kBool) return kMap<is_not_zero<U>>;
  if (to == DType::kF32) return kMap<to_float<T>>;
  return for_dtype(to, [](auto result) {
    using To = std::make_unsigned_t<decltype(result)>;
    return kMap<wrap_to<To, std::conditional_t<(sizeof(To) > sizeof(T)), T, U>>>;
  });
}

template <class T>
BlockReduction reduction(Opcode opcode) {
  using U = std::make_unsigned_t<T>;
  if (opcode != Opcode::kReduceMax && opcode != Opcode::kReduceMin) return Reduce<U, add<U>, 0>::blocks;
  if constexpr (is_built("ReduceMax") || is_built("ReduceMin")) {
    if (opcode == Opcode::kReduceMax) return Reduce<T, larger<T>, std::numeric_limits<T>::min()>::blocks;
    return Reduce<T, smaller<T>, std::numeric_limits<T>::max()>::blocks;
  }
  fail(ErrorCode::kInternal, "this build has no extrema of integers");
}

}  // namespace
}  // namespace integer

MapFunction find_integer_map(dvm::Opcode opcode, DType dtype) {
  return integer::for_dtype(dtype, [&](auto zero) { return integer::arithmetic<decltype(zero)>(opcode); });
}

MapFunction find_integer_clamp(DType dtype) {
  return integer::for_dtype(dtype, [](auto zero) { return integer::kMap<integer::clamp<decltype(zero)>>; });
}

MapFunction find_integer_cast(DType from, DType to) {
  if (from == DType::kF32) {
    return integer::for_dtype(to, [](auto zero) {
      using T = decltype(zero);
      return integer::wide_map<T, integer::from_float<T>, integer::whole_part>();
    });
  }
  return integer::for_dtype(from, [&](auto zero) { return integer::cast_from<decltype(zero)>(to); });
}

BlockReduction find_integer_reduction(dvm::Opcode opcode, DType dtype) {
  return integer::for_dtype(dtype, [&](auto zero) { return integer::reduction<decltype(zero)>(opcode); });
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

MapFunction integer_map(dvm::Opcode opcode, DType dtype, Isa isa) {
  return NPURT_FOR_ISA(isa, find_integer_map)(opcode, dtype);
}

MapFunction integer_clamp(DType dtype, Isa isa) { return NPURT_FOR_ISA(isa, find_integer_clamp)(dtype); }

MapFunction integer_cast(DType from, DType to, Isa isa) {
  return NPURT_FOR_ISA(isa, find_integer_cast)(from, to);
}

BlockReduction integer_reduction(dvm::Opcode opcode, DType dtype, Isa isa) {
  return NPURT_FOR_ISA(isa, find_integer_reduction)(opcode, dtype);
}

}  // namespace npurt::cpu
#endif
