// What the instructions compute for one element, with the references' meaning for NaN, infinity and overflow.
#pragma once

#include "backends/simt/machine.h"

#ifndef __CUDACC__
#include <math.h>

#include <bit>

#include "formats/small_float.h"
#endif

namespace npurt::simt {

#ifdef __CUDACC__
NPURT_SIMT float as_float(Word word) { return __uint_as_float(word); }
NPURT_SIMT Word as_word(float value) { return __float_as_uint(value); }

NPURT_SIMT float from_f16(Word bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(bits)));
  return value;
}

// Two floats in one word of a 16-bit type.
NPURT_SIMT Word pack_pair(Type type, float low, float high) {
  Word bits;
  if (type == Type::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}
#else
inline float as_float(Word word) { return std::bit_cast<float>(word); }
inline Word as_word(float value) { return std::bit_cast<Word>(value); }
inline float from_f16(Word bits) {
  return static_cast<float>(decode_small_float(DType::kF16, bits & 0xffff));
}

inline Word pack_pair(Type type, float low, float high) {
  const DType dtype = type == Type::kF16 ? DType::kF16 : DType::kBF16;
  return encode_small_float(dtype, low, false) | encode_small_float(dtype, high, false) << 16;
}
#endif

NPURT_SIMT bool is_byte(Type type) { return bytes_of(type) == 1; }
NPURT_SIMT bool is_half(Type type) { return type == Type::kF16 || type == Type::kBF16; }

// From an element's bits, at the low end of `bits`, to a register's word.
NPURT_SIMT Word widen(Type type, Word bits) {
  switch (type) {
    case Type::kF16:
      return as_word(from_f16(bits));
    case Type::kBF16:
      return bits << 16;
    case Type::kU16:
      return bits & 0xffff;
    case Type::kI8:
      return static_cast<Word>(static_cast<int>(bits << 24) >> 24);
    case Type::kU8:
      return bits & 0xff;
    default:
      return bits;
  }
}

// The other way; the bits above the element's mean nothing.
NPURT_SIMT Word narrow(Type type, Word word) {
  return is_half(type) ? pack_pair(type, as_float(word), 0) : word;
}

NPURT_SIMT float maximum(float a, float b) { return a != a || a > b ? a : b; }
NPURT_SIMT float minimum(float a, float b) { return a != a || a < b ? a : b; }

NPURT_SIMT float reduce(Reduction reduction, float a, float b) {
  return reduction == Reduction::kSum ? a + b
                                      : (reduction == Reduction::kMax ? maximum(a, b) : minimum(a, b));
}

NPURT_SIMT Long reduce(Reduction reduction, Long a, Long b) {
  if (reduction == Reduction::kSum) return static_cast<Long>(static_cast<UnsignedLong>(a) + b);
  return (a > b) == (reduction == Reduction::kMax) ? a : b;
}

NPURT_SIMT Long pair_at(const Lanes& lanes, int pair) {
  return static_cast<Long>(UnsignedLong{lanes.words[2 * pair + 1]} << 32 | lanes.words[2 * pair]);
}

NPURT_SIMT void set_pair(Lanes& lanes, int pair, Long value) {
  lanes.words[2 * pair] = static_cast<Word>(value);
  lanes.words[2 * pair + 1] = static_cast<Word>(value >> 32);
}

// To int32, int8 or uint8.
NPURT_SIMT Word saturate_to(Type type, float value) {
  const float least = type == Type::kU8 ? 0 : (type == Type::kI8 ? -128 : -0x1p31F);
  const Word most = type == Type::kU8 ? 255 : (type == Type::kI8 ? 127 : 0x7fffffff);
  if (value >= static_cast<float>(most)) return most;
  return value != value ? 0 : static_cast<Word>(static_cast<int>(fmaxf(value, least)));
}

// Division by zero gives 0, and the lowest value over -1 wraps.
NPURT_SIMT_CALLED UnsignedLong divide_long(Division division, UnsignedLong a, UnsignedLong b) {
  if (b == 0) return 0;
  const bool negative_a = division < Division::kUnsignedQuotient && static_cast<Long>(a) < 0;
  const bool negative_b = division < Division::kUnsignedQuotient && static_cast<Long>(b) < 0;
  const UnsignedLong magnitude = (negative_a ? 0 - a : a) / (negative_b ? 0 - b : b);
  const UnsignedLong quotient = negative_a != negative_b ? 0 - magnitude : magnitude;
  if (division == Division::kQuotient || division == Division::kUnsignedQuotient) return quotient;
  const UnsignedLong rest = a - quotient * b;
  return division == Division::kMod && rest != 0 && negative_a != negative_b ? rest + b : rest;
}

// A float is truncated and saturates. An integer is rounded to double first, as the reference does.
NPURT_SIMT_CALLED UnsignedLong convert_long(Conversion conversion, UnsignedLong bits) {
  const bool is_unsigned = (conversion & kOfUnsigned) != 0;
  if ((conversion & kFromFloat) != 0) {
    const float value = as_float(static_cast<Word>(bits));
    if (is_unsigned) return value >= 0x1p64F ? ~0ULL : (value > 0 ? static_cast<UnsignedLong>(value) : 0);
    if (value >= 0x1p63F) return ~0ULL >> 1;
    return value != value ? 0 : static_cast<Long>(fmaxf(value, -0x1p63F));
  }
  const double value = is_unsigned ? static_cast<double>(bits) : static_cast<double>(static_cast<Long>(bits));
  const auto nearest = static_cast<float>(value);
  const Word word = as_word(nearest);
  if ((conversion & kToOdd) == 0 || nearest == value || (word & 1) != 0) return word;
  return (nearest < value) == (value > 0) ? word + 1 : word - 1;
}

// Too long to repeat for each lane.
NPURT_SIMT_CALLED float sine(float x) { return sinf(x); }
NPURT_SIMT_CALLED float cosine(float x) { return cosf(x); }
NPURT_SIMT_CALLED float power(float x, float y) { return powf(x, y); }

NPURT_SIMT float sigmoid(float x) { return 1 / (1 + expf(-x)); }
NPURT_SIMT float gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }
NPURT_SIMT float gelu_tanh(float x) {
  return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
}

// Each case is one loop over the lanes.
#define NPURT_WORDS(name, expression)                                                                \
  case Op::name:                                                                                     \
    if constexpr (may_be(kKnown, Op::name)) NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) { \
        [[maybe_unused]] const Word u = a.words[lane], v = b.words[lane];                            \
        [[maybe_unused]] const float x = as_float(u), y = as_float(v);                               \
        [[maybe_unused]] const int i = static_cast<int>(u), j = static_cast<int>(v);                 \
        a.words[lane] = static_cast<Word>(expression);                                               \
      }                                                                                              \
    break;
#define NPURT_FLOATS(name, expression) NPURT_WORDS(name, as_word(expression))
#define NPURT_PAIRS(name, expression)                                                                    \
  case Op::name:                                                                                         \
    if constexpr (may_be(kKnown, Op::name)) NPURT_UNROLL for (int pair = 0; pair < kLanes / 2; ++pair) { \
        [[maybe_unused]] const Long m = pair_at(a, pair), n = pair_at(b, pair);                          \
        [[maybe_unused]] const UnsignedLong p = m, q = n;                                                \
        set_pair(a, pair, static_cast<Long>(expression));                                                \
      }                                                                                                  \
    break;

// a = op(a, b), not yet rounded.
template <Op kKnown>
NPURT_SIMT void compute(Op op, Type type, Word number, Lanes& a, const Lanes& b) {
  switch (op) {
    NPURT_SIMT_UNARY(NPURT_FLOATS, NPURT_WORDS)
    NPURT_SIMT_BINARY(NPURT_FLOATS, NPURT_WORDS)
    NPURT_SIMT_PAIRED(NPURT_PAIRS)
    default:
      break;
  }
}

#undef NPURT_PAIRS
#undef NPURT_FLOATS
#undef NPURT_WORDS

}  // namespace npurt::simt
