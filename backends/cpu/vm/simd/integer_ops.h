// What the DVM's integer instructions compute on one element, exactly as the reference does. None has a
// branch that the compiler could not turn into a blend. Compiled once for each target, so it has no include
// guard.
#include <hwy/highway.h>

#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE::integer {

// Arithmetic in it wraps: a narrower type would be promoted to int, whose overflow is undefined.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
constexpr Wrapping<T> kBits = 8 * sizeof(T);

// clang-format off
template <class T> HWY_INLINE T add(T a, T b) { return Wrapping<T>(a) + Wrapping<T>(b); }
template <class T> HWY_INLINE T subtract(T a, T b) { return Wrapping<T>(a) - Wrapping<T>(b); }
template <class T> HWY_INLINE T multiply(T a, T b) { return Wrapping<T>(a) * Wrapping<T>(b); }
template <class T> HWY_INLINE T negate(T a) { return 0 - Wrapping<T>(a); }
template <class T> HWY_INLINE T absolute(T a) { return a > 0 || std::is_unsigned_v<T> ? a : negate(a); }
template <class T> HWY_INLINE T larger(T a, T b) { return a < b ? b : a; }
template <class T> HWY_INLINE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> HWY_INLINE T clamp(T a, T lowest, T highest) { return smaller(larger(a, lowest), highest); }
template <class T> HWY_INLINE T both(T a, T b) { return a & b; }
template <class T> HWY_INLINE T either(T a, T b) { return a | b; }
template <class T> HWY_INLINE T differing(T a, T b) { return a ^ b; }
template <class T> HWY_INLINE uint8_t is_less(T a, T b) { return a < b; }
template <class T> HWY_INLINE uint8_t is_at_most(T a, T b) { return a <= b; }
template <class T> HWY_INLINE uint8_t is_equal(T a, T b) { return a == b; }
template <class T> HWY_INLINE uint8_t is_not_zero(T a) { return a != 0; }
template <class T> HWY_INLINE T choose(uint8_t condition, T a, T b) { return condition != 0 ? a : b; }
template <class To, class T> HWY_INLINE To wrap_to(T a) { return static_cast<To>(a); }
// clang-format on

template <class T>
HWY_INLINE T unless(bool condition, T a) {
  return a & static_cast<T>(static_cast<T>(condition) - 1);
}

// A negative count is a large one.
template <class T>
HWY_INLINE T shift_left(T a, T count) {
  const auto places = static_cast<Wrapping<T>>(count);
  return unless(places >= kBits<T>, Wrapping<T>(a) << places % kBits<Wrapping<T>>);
}

template <class T>
HWY_INLINE T shift_right(T a, T count) {
  const auto places = static_cast<Wrapping<T>>(count);
  if constexpr (std::is_signed_v<T> || sizeof(T) < 4) return a >> smaller(places, kBits<Wrapping<T>> - 1);
  return unless(places >= kBits<T>, Wrapping<T>(a) >> places % kBits<Wrapping<T>>);
}

// It truncates. Division by zero gives 0, and the lowest value over -1 wraps. A float with more bits than T
// never rounds a quotient up to a whole number, and there are vector instructions to divide it.
template <class T>
HWY_INLINE T divide(T a, T b) {
  const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
  if constexpr (sizeof(T) <= 2) {
    const auto divisor = static_cast<float>(b | static_cast<T>(b == 0));
    return unless<T>(b == 0, static_cast<int32_t>(static_cast<float>(a) / divisor));
  } else if constexpr (sizeof(T) == 4) {
    const auto divisor = static_cast<double>(add<T>(b, (b == 0) + 2 * negates));
    const auto quotient = static_cast<T>(static_cast<double>(a) / divisor);
    return unless<T>(b == 0, add<T>(quotient ^ negate<T>(negates), negates));
  } else {
    return b == 0 ? 0 : (negates ? negate(a) : a / b);
  }
}

// With the dividend's sign.
template <class T>
HWY_INLINE T truncated_remainder(T a, T b) {
  return unless(b == 0, subtract(a, multiply(divide(a, b), b)));
}

// With the divisor's sign.
template <class T>
HWY_INLINE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return add(rest, unless(rest == 0, unless(static_cast<T>(rest ^ b) >= 0, b)));
}

// The reference rounds to double first.
template <class T>
HWY_INLINE float to_float(T a) {
  return static_cast<float>(static_cast<std::conditional_t<sizeof(T) == 8, double, T>>(a));
}

// It truncates and saturates, and takes NaN as 0.
template <class T>
HWY_INLINE T from_float(float x) {
  using Limits = std::numeric_limits<T>;
  if (x >= static_cast<float>(Limits::max())) return Limits::max();
  if (x > static_cast<float>(Limits::min())) return static_cast<T>(x);
  return x < 0 ? Limits::min() : 0;
}

// These are not 0 unless an int32_t above its lowest value holds the number, or its whole part.
HWY_INLINE uint64_t exceeds_word(int64_t a) {
  return ((static_cast<uint64_t>(a) + 0x80000000) | (static_cast<uint64_t>(a) + 0x7fffffff)) >> 32;
}
HWY_INLINE uint32_t exceeds_word(float x) { return __builtin_fabsf(x) < 0x1p31F ? 0 : 1; }

HWY_INLINE int32_t whole_part(float x) { return static_cast<int32_t>(x); }

}  // namespace npurt::cpu::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();
