#include "runtime/execute/cache_padding.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace npurt {
namespace {

// Only a mask costs time for its padding, and one of this many columns takes about a microsecond. From here
// on the capacity doubles.
constexpr uint64_t kLeastKeys = 256;

bool has_equal_elements(const Tensor& tensor) {
  const auto step = static_cast<size_t>(byte_size(tensor.dtype, 1));
  const std::span<const std::byte> bytes = tensor.bytes();
  return dtype_bits(tensor.dtype) >= 8 && !bytes.empty() &&
         std::memcmp(bytes.data(), bytes.data() + step, bytes.size() - step) == 0;
}

}  // namespace

void check_slot_masks(const Variant& variant, Frame& frame) {
  for (const size_t mask : variant.cache_lengths.value().masks) {
    if (frame.fetch(variant.ports.inputs[mask]) &&
        !has_equal_elements(frame.tensor(variant.ports.inputs[mask])))
      fail(kInvalid, "with slots, the mask '{}' must hide nothing", variant.plan.graph.inputs[mask].name);
  }
}

// Up to the next power of two, or to the most that the guards allow, as a table of positions sets.
int64_t CachePadding::choose(const Variant& variant, const Shape& symbols) {
  const std::vector<int>& padded = variant.cache_lengths.value().padded_symbols;
  const auto suits = [&](int64_t padding) {
    trial_ = symbols;
    for (const int symbol : padded) trial_[symbol] += padding;
    return variant.passes_guards(trial_);
  };
  const int64_t keys = symbols[padded[0]] + 1;
  const auto rounded = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(keys, kLeastKeys)));
  int64_t refused = std::min(rounded, Dim::kMaxSymbol) - keys;
  if (refused <= 0 || suits(refused)) return std::max<int64_t>(refused, 0);
  int64_t allowed = 0;
  while (refused - allowed > 1) {
    const int64_t middle = (allowed + refused) / 2;
    (suits(middle) ? allowed : refused) = middle;
  }
  return allowed;
}

void CachePadding::pad_mask(size_t number, const Dims& dims, const Shape& symbols, Tensor& mask) {
  std::ranges::transform(dims, mask.shape.begin(), [&](const Dim& dim) { return dim.evaluate(symbols); });
  const int64_t bytes = byte_size(mask.dtype, mask.count());
  masks_[number].reserve(bytes);
  std::byte* padded = masks_[number].data();
  int64_t filled = byte_size(mask.dtype, 1);
  std::memcpy(padded, mask.data, filled);
  for (; filled < bytes; filled *= 2) std::memcpy(padded + filled, padded, std::min(filled, bytes - filled));
  mask.data = padded;
}

int64_t CachePadding::apply(const Variant& variant, Frame& frame, Shape& symbols, bool may_pad) {
  const CacheLengths& lengths = variant.cache_lengths.value();
  const Graph& graph = variant.plan.graph;
  const auto tensor = [&](size_t input) -> Tensor& {
    return frame.input(variant.ports.inputs[input]).tensor;
  };
  const auto can_be_padded = [&](size_t mask) {
    return !frame.fetch(variant.ports.inputs[mask]) || has_equal_elements(tensor(mask));
  };
  const int64_t padding =
      may_pad && lengths.skips_padding && std::ranges::all_of(lengths.masks, can_be_padded)
          ? choose(variant, symbols)
          : 0;
  for (const int symbol : lengths.padded_symbols) symbols[symbol] += padding;
  if (masks_.size() < lengths.masks.size()) masks_.resize(lengths.masks.size());
  for (size_t number = 0; padding > 0 && frame.has_elements && number < lengths.masks.size(); ++number) {
    const size_t mask = lengths.masks[number];
    pad_mask(number, variant.patterns[mask].dims, symbols, tensor(mask));
  }

  paddings_.assign(graph.dims(graph.inputs.back().value)[0].evaluate(symbols), padding);
  Tensor& given = tensor(graph.inputs.size() - 1);
  given.dtype = DType::kI64;
  given.shape.assign(1, std::ssize(paddings_));
  given.data = reinterpret_cast<std::byte*>(paddings_.data());
  return padding;
}

}  // namespace npurt
