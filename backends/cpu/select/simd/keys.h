// Searches among keys: signed integers that order as the elements from which they were made. Both zeros have
// the key 0. An int64 element has an int64 key, and all others have int32 keys.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "formats/dtype.h"

namespace npurt::cpu {

// As many keys are made at a time as the first-level cache holds beside their elements.
inline constexpr int64_t kKeyChunk = 2048;

struct KeyOrder {
  bool is_reversed = false;     // The least element has the greatest key.
  bool nan_is_greatest = true;  // Otherwise NaN has the least key.
};

template <typename Key>
struct KeyKernels {
  void (*load)(const std::byte* elements, int64_t count, KeyOrder order, Key* keys);
  // Gives the key 0 to a zero, and 1 to anything else.
  void (*load_truths)(const std::byte* elements, int64_t count, KeyOrder order, Key* keys);

  // Where the greatest key of each row is. Of equal ones it takes the first, or else the last.
  void (*row_maxima)(const Key* keys, int64_t rows, int64_t length, bool takes_last, int64_t* positions);
  // Takes row number `position` into the greatest key of each column, and where that is. It works on whole
  // vectors, so each array has room for a multiple of 64 bytes.
  void (*update_maxima)(const Key* keys, int64_t count, Key position, bool takes_last, Key* maxima,
                        Key* positions);

  int64_t (*count_above)(const Key* keys, int64_t count, Key floor);
  // Lists those keys' positions, which count from `first`, and returns how many there are.
  int64_t (*find_above)(const Key* keys, int64_t count, Key floor, int64_t first, int64_t* positions);
};

constexpr bool has_keys(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kI32 || dtype == DType::kU8 ||
         dtype == DType::kI8 || dtype == DType::kBool;
}

template <typename Key>
KeyKernels<Key> key_kernels(Isa isa, DType dtype);
template <>
KeyKernels<int32_t> key_kernels(Isa isa, DType dtype);
template <>
KeyKernels<int64_t> key_kernels(Isa isa, DType dtype);

}  // namespace npurt::cpu
