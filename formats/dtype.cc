#include "formats/dtype.h"

#include <array>

#include "base/checked.h"

namespace npurt {
namespace {

enum class Kind { kNone, kFloat, kSigned, kUnsigned, kBool };

struct Traits {
  std::string_view name;
  int bits = 0;
  Kind kind = Kind::kNone;
};

// Indexed by number. The gaps are ONNX's undefined, string and complex types.
constexpr std::array<Traits, 27> kTraits{{
    {},
    {"float32", 32, Kind::kFloat},
    {"uint8", 8, Kind::kUnsigned},
    {"int8", 8, Kind::kSigned},
    {"uint16", 16, Kind::kUnsigned},
    {"int16", 16, Kind::kSigned},
    {"int32", 32, Kind::kSigned},
    {"int64", 64, Kind::kSigned},
    {},
    {"bool", 8, Kind::kBool},
    {"float16", 16, Kind::kFloat},
    {"float64", 64, Kind::kFloat},
    {"uint32", 32, Kind::kUnsigned},
    {"uint64", 64, Kind::kUnsigned},
    {},
    {},
    {"bfloat16", 16, Kind::kFloat},
    {"float8_e4m3fn", 8, Kind::kFloat},
    {"float8_e4m3fnuz", 8, Kind::kFloat},
    {"float8_e5m2", 8, Kind::kFloat},
    {"float8_e5m2fnuz", 8, Kind::kFloat},
    {"uint4", 4, Kind::kUnsigned},
    {"int4", 4, Kind::kSigned},
    {"float4_e2m1", 4, Kind::kFloat},
    {"float8_e8m0", 8, Kind::kFloat},
    {"uint2", 2, Kind::kUnsigned},
    {"int2", 2, Kind::kSigned},
}};

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

std::optional<DType> dtype_from_number(int64_t number) {
  if (number < 0 || number >= std::ssize(kTraits) || kTraits[number].kind == Kind::kNone) return std::nullopt;
  return static_cast<DType>(number);
}

std::string_view dtype_name(DType dtype) { return traits(dtype).name; }
int dtype_bits(DType dtype) { return traits(dtype).bits; }
bool is_float(DType dtype) { return traits(dtype).kind == Kind::kFloat; }
bool is_signed_integer(DType dtype) { return traits(dtype).kind == Kind::kSigned; }
bool is_unsigned_integer(DType dtype) { return traits(dtype).kind == Kind::kUnsigned; }

int64_t byte_size(DType dtype, int64_t count) { return ceil_div(checked_mul(count, dtype_bits(dtype)), 8); }

}  // namespace npurt
