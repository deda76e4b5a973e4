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

NPURT_SIMT Long saturate(float value) {
  constexpr Long kLargest = 0x7fffffffffffffff;
  if (value != value) return 0;
  if (value >= 0x1p63F) return kLargest;
  return value <= -0x1p63F ? -kLargest - 1 : static_cast<Long>(value);
}

NPURT_SIMT Word saturate_to(Type type, float value) {
  const Long least = type == Type::kU8 ? 0 : (type == Type::kI8 ? -128 : -0x80000000LL);
  const Long most = type == Type::kU8 ? 255 : -least - 1;
  const Long whole = saturate(value);
  return static_cast<Word>(whole < least ? least : (whole > most ? most : whole));
}

// Before a second rounding to 16 bits, the first is to odd, which keeps the side of a tie.
NPURT_SIMT_CALLED float to_float(Word low, Word high, bool rounds_again) {
  const auto value = static_cast<Long>(static_cast<unsigned long long>(high) << 32 | low);
  const auto nearest = static_cast<float>(value);
  const Long back = saturate(nearest);
  if (!rounds_again || back == value || (as_word(nearest) & 1) != 0) return nearest;
  return as_float((back < value) == (value > 0) ? as_word(nearest) + 1 : as_word(nearest) - 1);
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

// Each case is one loop over the lanes, in the operands as floats (x, y), integers (i, j) or words (u, v).
#define NPURT_WORDS(name, expression)                                              \
  case Op::name:                                                                   \
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {                       \
      [[maybe_unused]] const Word u = a.words[lane], v = b.words[lane];            \
      [[maybe_unused]] const float x = as_float(u), y = as_float(v);               \
      [[maybe_unused]] const int i = static_cast<int>(u), j = static_cast<int>(v); \
      a.words[lane] = static_cast<Word>(expression);                               \
    }                                                                              \
    break;
#define NPURT_FLOATS(name, expression) NPURT_WORDS(name, as_word(expression))

// a = op(a, b), not yet rounded.
NPURT_SIMT void compute(Op op, Type type, Lanes& a, const Lanes& b) {
  switch (op) {
    NPURT_FLOATS(kNeg, -x)
    NPURT_FLOATS(kAbs, fabsf(x))
    NPURT_FLOATS(kSqrt, sqrtf(x))
    NPURT_FLOATS(kReciprocal, 1 / x)
    NPURT_FLOATS(kExp, expf(x))
    NPURT_FLOATS(kLog, logf(x))
    NPURT_FLOATS(kRound, rintf(x))
    NPURT_FLOATS(kFloor, floorf(x))
    NPURT_FLOATS(kCeil, ceilf(x))
    NPURT_FLOATS(kTrunc, truncf(x))
    NPURT_FLOATS(kSin, sine(x))
    NPURT_FLOATS(kCos, cosine(x))
    NPURT_FLOATS(kSigmoid, sigmoid(x))
    NPURT_FLOATS(kTanh, tanhf(x))
    NPURT_FLOATS(kErf, erff(x))
    NPURT_FLOATS(kGelu, gelu(x))
    NPURT_FLOATS(kGeluTanh, gelu_tanh(x))
    NPURT_FLOATS(kSilu, sigmoid(x) * x)
    NPURT_WORDS(kIsNan, x != x)
    NPURT_WORDS(kIsFinite, (u & 0x7f800000) != 0x7f800000)
    NPURT_WORDS(kFloatToBool, x != 0)
    NPURT_WORDS(kFloatToInt, saturate_to(type, x))
    NPURT_WORDS(kFloatToLow, saturate(x))
    NPURT_WORDS(kFloatToHigh, saturate(x) >> 32)
    NPURT_WORDS(kSignWord, i >> 31)
    NPURT_WORDS(kWrap, widen(type, u))
    NPURT_WORDS(kIsZero, u == 0)
    NPURT_WORDS(kIntNeg, 0 - u)
    NPURT_WORDS(kIntAbs, i < 0 ? 0 - u : u)
    NPURT_FLOATS(kAdd, x + y)
    NPURT_FLOATS(kSub, x - y)
    NPURT_FLOATS(kMul, (x * y))
    NPURT_FLOATS(kDiv, x / y)
    NPURT_FLOATS(kPow, power(x, y))
    NPURT_FLOATS(kMax, maximum(x, y))
    NPURT_FLOATS(kMin, minimum(x, y))
    NPURT_WORDS(kLess, x < y)
    NPURT_WORDS(kLessEqual, x <= y)
    NPURT_WORDS(kEqual, x == y)
    NPURT_FLOATS(kLongToFloat, to_float(u, v, is_half(type)))
    NPURT_WORDS(kIntAdd, u + v)
    NPURT_WORDS(kIntSub, u - v)
    NPURT_WORDS(kIntMul, (u * v))
    NPURT_WORDS(kIntMax, i > j ? i : j)
    NPURT_WORDS(kIntMin, i < j ? i : j)
    NPURT_WORDS(kIntLess, i < j)
    NPURT_WORDS(kIntLessEqual, i <= j)
    NPURT_WORDS(kIntEqual, u == v)
    NPURT_WORDS(kAnd, (u & v))
    NPURT_WORDS(kOr, u | v)
    NPURT_WORDS(kXor, u ^ v)
    default:
      break;
  }
}

#undef NPURT_FLOATS
#undef NPURT_WORDS

}  // namespace npurt::simt
