// The one list of the machine's elementwise operations, which gives both their names in Op and their code in
// compute(). Unlike the DVM's opcodes, each has fixed operand types; assembler.cc chooses among them.
//
// An expression sees its operands as floats (x, y), integers (i, j) or words (u, v), and the instruction's
// `type` and `number`. FLOATS give a float, and WORDS the result's bits.
#pragma once

#define NPURT_SIMT_UNARY(FLOATS, WORDS)            \
  FLOATS(kNeg, -x)                                 \
  FLOATS(kAbs, fabsf(x))                           \
  FLOATS(kSqrt, sqrtf(x))                          \
  FLOATS(kReciprocal, 1 / x)                       \
  FLOATS(kExp, expf(x))                            \
  FLOATS(kExpm1, expm1f(x))                        \
  FLOATS(kLog, logf(x))                            \
  FLOATS(kLog1p, log1pf(x))                        \
  FLOATS(kRound, rintf(x))                         \
  FLOATS(kFloor, floorf(x))                        \
  FLOATS(kCeil, ceilf(x))                          \
  FLOATS(kTrunc, truncf(x))                        \
  FLOATS(kSin, sine(x))                            \
  FLOATS(kCos, cosine(x))                          \
  FLOATS(kSigmoid, sigmoid(x))                     \
  FLOATS(kTanh, tanhf(x))                          \
  FLOATS(kErf, erff(x))                            \
  FLOATS(kGelu, gelu(x))                           \
  FLOATS(kGeluTanh, gelu_tanh(x))                  \
  FLOATS(kSilu, sigmoid(x) * x)                    \
  WORDS(kIsNan, x != x)                            \
  WORDS(kIsFinite, (u & 0x7f800000) != 0x7f800000) \
  WORDS(kFloatToBool, x != 0)                      \
  WORDS(kFloatToInt, saturate_to(type, x))         \
  FLOATS(kIntToFloat, static_cast<float>(i))       \
  WORDS(kSignWord, i >> 31)                        \
  WORDS(kWrap, widen(type, u))                     \
  WORDS(kWrapShort, static_cast<short>(u))         \
  WORDS(kIsZero, u == 0)                           \
  WORDS(kIntNeg, 0 - u)                            \
  WORDS(kIntAbs, i < 0 ? 0 - u : u)

#define NPURT_SIMT_BINARY(FLOATS, WORDS)               \
  FLOATS(kAdd, x + y)                                  \
  FLOATS(kSub, x - y)                                  \
  FLOATS(kMul, (x * y))                                \
  FLOATS(kDiv, x / y)                                  \
  FLOATS(kPow, power(x, y))                            \
  FLOATS(kMax, maximum(x, y))                          \
  FLOATS(kMin, minimum(x, y))                          \
  WORDS(kLess, x < y)                                  \
  WORDS(kLessEqual, x <= y)                            \
  WORDS(kEqual, x == y)                                \
  WORDS(kIntAdd, u + v)                                \
  WORDS(kIntSub, u - v)                                \
  WORDS(kIntMul, (u * v))                              \
  WORDS(kIntMax, i > j ? i : j)                        \
  WORDS(kIntMin, i < j ? i : j)                        \
  WORDS(kIntLess, i < j)                               \
  WORDS(kIntLessEqual, i <= j)                         \
  WORDS(kIntEqual, u == v)                             \
  WORDS(kAnd, (u & v))                                 \
  WORDS(kOr, u | v)                                    \
  WORDS(kXor, u ^ v)                                   \
  WORDS(kEvens, lane % 2 == 0 ? u : b.words[lane ^ 1]) \
  WORDS(kOdds, lane % 2 == 0 ? a.words[lane ^ 1] : v)

// These see each two neighbouring words as an int64 (m, n) or a uint64 (p, q). kEvens and kOdds make such
// pairs of a register of low words and one of high words, and take them apart again. A float is a low word.
#define NPURT_SIMT_PAIRED(PAIRS)                                       \
  PAIRS(kLongAdd, p + q)                                               \
  PAIRS(kLongSub, p - q)                                               \
  PAIRS(kLongMul, (p * q))                                             \
  PAIRS(kLongMax, m > n ? m : n)                                       \
  PAIRS(kLongMin, m < n ? m : n)                                       \
  PAIRS(kLongLess, m < n)                                              \
  PAIRS(kLongLessEqual, m <= n)                                        \
  PAIRS(kLongEqual, m == n)                                            \
  PAIRS(kLongShiftLeft, q < 64 ? p << q : 0)                           \
  PAIRS(kLongShiftRight, m >> (q < 64 ? q : 63))                       \
  PAIRS(kUnsignedShiftRight, q < 64 ? p >> q : 0)                      \
  PAIRS(kLongDivide, divide_long(static_cast<Division>(number), p, q)) \
  PAIRS(kLongConvert, convert_long(static_cast<Conversion>(number), p))
