// Makes the common sizes of small slices constants, so that copying one is a move and no call.
#pragma once

#include <cstdint>
#include <type_traits>

namespace npurt::cpu {

// Calls body(bytes), with a std::integral_constant where it can.
template <typename Body>
[[gnu::always_inline]] inline void with_slice_size(int64_t bytes, Body body) {
  switch (bytes) {
    case 1:
      return body(std::integral_constant<int64_t, 1>());
    case 2:
      return body(std::integral_constant<int64_t, 2>());
    case 4:
      return body(std::integral_constant<int64_t, 4>());
    case 8:
      return body(std::integral_constant<int64_t, 8>());
    case 12:
      return body(std::integral_constant<int64_t, 12>());
    case 16:
      return body(std::integral_constant<int64_t, 16>());
    default:
      return body(bytes);
  }
}

}  // namespace npurt::cpu
