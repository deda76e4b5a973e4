#include "formats/small_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace npurt {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kDoubleMantissaBits = 52;
constexpr int kDoubleBias = 1023;

// What the codes that are no finite number mean.
enum class Specials {
  kIeee,               // Infinity follows the largest number, and NaNs follow it.
  kNaNLast,            // No infinity; NaN follows the largest number.
  kNaNAsNegativeZero,  // No infinity and one zero.
  kNone,
};

struct Encoding {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest;  // The code of the largest finite number.
  Specials specials;

  uint32_t sign() const { return 1U << (bits - 1); }
};

Encoding encoding_of(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return {16, 10, 15, 0x7bff, Specials::kIeee};
    case DType::kBF16:
      return {16, 7, 127, 0x7f7f, Specials::kIeee};
    case DType::kF8E5M2:
      return {8, 2, 15, 0x7b, Specials::kIeee};
    case DType::kF8E4M3FN:
      return {8, 3, 7, 0x7e, Specials::kNaNLast};
    case DType::kF8E4M3FNUZ:
      return {8, 3, 8, 0x7f, Specials::kNaNAsNegativeZero};
    case DType::kF8E5M2FNUZ:
      return {8, 2, 16, 0x7f, Specials::kNaNAsNegativeZero};
    case DType::kF4E2M1:
      return {4, 1, 1, 0x7, Specials::kNone};
    default:
      fail(ErrorCode::kInternal, "{} is not a small floating-point type", dtype_name(dtype));
  }
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleMantissaBits);
}

int exponent_of(double magnitude) {
  return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kDoubleMantissaBits) - kDoubleBias;
}

uint32_t nan_code(const Encoding& type, uint32_t sign) {
  if (type.specials == Specials::kIeee) return sign | (type.largest + 1) | 1U << (type.mantissa_bits - 1);
  if (type.specials == Specials::kNaNLast) return sign | (type.largest + 1);
  if (type.specials == Specials::kNaNAsNegativeZero) return type.sign();
  return sign ^ type.sign();  // A zero of the other sign, as in ml_dtypes and so in ONNX's tests.
}

// The nearest code if exponents had no upper end.
uint32_t round_magnitude(const Encoding& type, double magnitude) {
  magnitude = std::min(magnitude, 0x1p200);
  const int lowest = 1 - type.bias;
  const int exponent = std::max(exponent_of(magnitude), lowest);
  const double steps = magnitude * power_of_two(type.mantissa_bits - exponent);
  const auto whole = static_cast<uint32_t>(steps);
  const double rest = steps - whole;
  const bool up = rest > 0.5 || (rest == 0.5 && whole % 2 == 1);
  // The implicit leading bit, and a carry out of the mantissa, each add one to the exponent field.
  return ((exponent - lowest) << type.mantissa_bits) + whole + (up ? 1 : 0);
}

// float8_e8m0 is a bare exponent, with no sign and no zero.
constexpr int kScaleBias = 127;
constexpr int kScaleNaN = 0xff;

uint32_t encode_scale(double value, bool saturate) {
  if (std::isnan(value) || value < 0 || (value == 0 && !saturate)) return kScaleNaN;
  const double magnitude = std::clamp(value, 0x1p-127, 0x1p200);
  const int exponent = exponent_of(magnitude);
  const int code = exponent + kScaleBias + (magnitude >= 1.5 * power_of_two(exponent) ? 1 : 0);
  return std::min(code, saturate ? kScaleNaN - 1 : kScaleNaN);
}

}  // namespace

double decode_small_float(DType dtype, uint32_t bits) {
  if (dtype == DType::kF8E8M0)
    return bits == kScaleNaN ? kNaN : power_of_two(static_cast<int>(bits) - kScaleBias);
  const Encoding type = encoding_of(dtype);
  if (type.specials == Specials::kNaNAsNegativeZero && bits == type.sign()) return kNaN;
  const uint32_t code = bits & (type.sign() - 1);
  double magnitude = kNaN;
  if (code <= type.largest) {
    const int field = std::max(static_cast<int>(code >> type.mantissa_bits), 1);
    magnitude =
        (code - ((field - 1) << type.mantissa_bits)) * power_of_two(field - type.bias - type.mantissa_bits);
  } else if (type.specials == Specials::kIeee && code == type.largest + 1) {
    magnitude = std::numeric_limits<double>::infinity();
  }
  return code == bits ? magnitude : -magnitude;
}

uint32_t encode_small_float(DType dtype, double value, bool saturate) {
  if (dtype == DType::kF8E8M0) return encode_scale(value, saturate);
  const Encoding type = encoding_of(dtype);
  const uint32_t sign = std::signbit(value) ? type.sign() : 0;
  if (std::isnan(value)) return nan_code(type, sign);
  const uint32_t code = round_magnitude(type, std::abs(value));
  if (code == 0 && type.specials == Specials::kNaNAsNegativeZero) return 0;
  if (code <= type.largest) return sign | code;
  if (type.specials == Specials::kNone || (saturate && type.bits == 8)) return sign | type.largest;
  return type.specials == Specials::kIeee ? sign | (type.largest + 1) : nan_code(type, sign);
}

}  // namespace npurt
