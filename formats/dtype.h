// Element types, under ONNX's numbers. Types narrower than a byte are packed, low bits first.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace npurt {

enum class DType : uint8_t {
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  kF8E4M3FN = 17,
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
};

std::optional<DType> dtype_from_number(int64_t number);
std::string_view dtype_name(DType dtype);
int dtype_bits(DType dtype);
bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

// The bytes that `count` packed elements take.
int64_t byte_size(DType dtype, int64_t count);

}  // namespace npurt
