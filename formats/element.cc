#include "formats/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "formats/small_float.h"

namespace npurt {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename T>
T read(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void write(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

// Sign-extended where the dtype is signed.
int64_t truncate_to(DType dtype, double value) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(dtype);
  const uint64_t largest = ~uint64_t{0} >> (64 - dtype_bits(dtype) + (is_signed ? 1 : 0));
  const double beyond = static_cast<double>(largest) + 1;  // A power of two, even where the cast rounds.
  if (value >= beyond) return static_cast<int64_t>(largest);
  if (is_signed) return static_cast<int64_t>(std::max(value, -beyond));
  return static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)));
}

// Folds the bits that a double would round away into one that it keeps, so that a later rounding to
// a narrower type still sees on which side of a tie the value lay.
double round_to_odd(int64_t value) {
  constexpr int64_t kExact = int64_t{1} << 53;
  constexpr int64_t kLowBits = (1 << 11) - 1;
  if ((value > kExact || value < -kExact) && (value & kLowBits) != 0)
    value = (value & ~kLowBits) | (kLowBits + 1);
  return static_cast<double>(value);
}

Tensor allocate_for(DType dtype, Shape shape, size_t values) {
  if (std::cmp_not_equal(element_count(shape), values)) {
    fail(ErrorCode::kInvalidArgument, "the shape {} cannot hold {} values", shape_text(shape), values);
  }
  return Tensor::allocate(dtype, std::move(shape));
}

}  // namespace

uint64_t load_bits(DType dtype, const std::byte* data, int64_t index) {
  switch (const int bits = dtype_bits(dtype)) {
    case 64:
      return read<uint64_t>(data, index);
    case 32:
      return read<uint32_t>(data, index);
    case 16:
      return read<uint16_t>(data, index);
    default:
      return (read<uint8_t>(data, index * bits / 8) >> (index * bits % 8)) & ((1U << bits) - 1);
  }
}

void store_bits(DType dtype, std::byte* data, int64_t index, uint64_t bits) {
  switch (const int width = dtype_bits(dtype)) {
    case 64:
      return write<uint64_t>(data, index, bits);
    case 32:
      return write<uint32_t>(data, index, bits);
    case 16:
      return write<uint16_t>(data, index, bits);
    case 8:
      return write<uint8_t>(data, index, bits);
    default:
      const int64_t byte = index * width / 8;
      const int64_t shift = index * width % 8;
      const unsigned mask = ((1U << width) - 1) << shift;
      return write<uint8_t>(data, byte, (read<uint8_t>(data, byte) & ~mask) | ((bits << shift) & mask));
  }
}

double load_double(DType dtype, const std::byte* data, int64_t index) {
  if (dtype == DType::kF32) return read<float>(data, index);
  if (dtype == DType::kF64) return read<double>(data, index);
  if (dtype == DType::kU64) return static_cast<double>(read<uint64_t>(data, index));
  if (is_float(dtype)) return decode_small_float(dtype, load_bits(dtype, data, index));
  return static_cast<double>(load_int(dtype, data, index));
}

void store_double(DType dtype, std::byte* data, int64_t index, double value, bool saturate) {
  if (dtype == DType::kF32) return write(data, index, static_cast<float>(value));
  if (dtype == DType::kF64) return write(data, index, value);
  if (dtype == DType::kBool) return write<uint8_t>(data, index, value != 0 ? 1 : 0);
  if (is_float(dtype)) return store_bits(dtype, data, index, encode_small_float(dtype, value, saturate));
  store_bits(dtype, data, index, truncate_to(dtype, value));
}

int64_t load_int(DType dtype, const std::byte* data, int64_t index) {
  if (is_float(dtype)) return truncate_to(DType::kI64, load_double(dtype, data, index));
  const uint64_t bits = load_bits(dtype, data, index);
  if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
  const int unused = is_signed_integer(dtype) ? 64 - dtype_bits(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

void store_int(DType dtype, std::byte* data, int64_t index, int64_t value) {
  if (is_integer(dtype)) return store_bits(dtype, data, index, value);
  store_double(dtype, data, index, dtype == DType::kF64 ? static_cast<double>(value) : round_to_odd(value));
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const int64_t count = tensor.count();
  if (tensor.dtype == DType::kF32) return {tensor.as<float>(), tensor.as<float>() + count};
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = load_double(tensor.dtype, tensor.data, i);
  return values;
}

std::vector<int64_t> to_ints(const Tensor& tensor) {
  const int64_t count = tensor.count();
  if (tensor.dtype == DType::kI64) return {tensor.as<int64_t>(), tensor.as<int64_t>() + count};
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = load_int(tensor.dtype, tensor.data, i);
  return values;
}

Tensor from_doubles(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor = allocate_for(dtype, std::move(shape), values.size());
  if (dtype == DType::kF32) {
    std::ranges::copy(values, tensor.as<float>());
  } else {
    for (int64_t i = 0; i < std::ssize(values); ++i) store_double(dtype, tensor.data, i, values[i]);
  }
  return tensor;
}

Tensor from_ints(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  if (dtype == DType::kI64) return Tensor::of(dtype, std::move(shape), values);
  Tensor tensor = allocate_for(dtype, std::move(shape), values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) store_int(dtype, tensor.data, i, values[i]);
  return tensor;
}

}  // namespace npurt
