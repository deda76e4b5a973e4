#include "graph/half_precision.h"

#include <algorithm>

#include "formats/element.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// By their bits. Looking up is many times quicker than decoding each weight.
std::vector<float> all_numbers(DType half) {
  std::vector<float> numbers(1 << 16);
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto bits = static_cast<uint16_t>(index);
    numbers[index] = static_cast<float>(load_double(half, reinterpret_cast<const std::byte*>(&bits), 0));
  }
  return numbers;
}

}  // namespace

Tensor to_float32(const StoredTensor& stored) {
  const Tensor halves = to_plain(stored);
  if (halves.count() < 1 << 12) return from_doubles(DType::kF32, halves.shape, to_doubles(halves));
  static const std::vector<float> float16 = all_numbers(DType::kF16);
  static const std::vector<float> bfloat16 = all_numbers(DType::kBF16);
  const float* numbers = halves.dtype == DType::kF16 ? float16.data() : bfloat16.data();
  Tensor floats = Tensor::allocate(DType::kF32, halves.shape);
  std::transform(halves.as<uint16_t>(), halves.as<uint16_t>() + halves.count(), floats.as<float>(),
                 [&](uint16_t bits) { return numbers[bits]; });
  return floats;
}

Attributes nominal_cast(DType to) { return {{"to", static_cast<int64_t>(to)}, {"saturate", int64_t{0}}}; }

bool is_nominal_cast(const Node& node) {
  if (!is_cast(node) || node.attributes.integer("saturate") != 0) return false;
  const auto to = static_cast<DType>(node.attributes.integer("to"));
  return !is_float(to) || dtype_bits(to) > 8;
}

}  // namespace npurt
