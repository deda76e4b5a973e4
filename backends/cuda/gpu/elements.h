// Elements of a dtype that a kernel learns only when it runs.
#pragma once

#include "backends/cuda/gpu/problem.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

using Bits = unsigned long long;

// A float of at most 32 bits, an integer or a bool.
struct Element {
  simt::Type type = simt::Type::kWord;
  int bytes = 4;
  bool is_float = true;
  bool is_signed = false;  // Of an integer.
};

NPURT_SIMT Bits load_bits(int bytes, const char* data, Long index) {
  if (bytes == 4) return reinterpret_cast<const unsigned*>(data)[index];
  if (bytes == 2) return reinterpret_cast<const unsigned short*>(data)[index];
  return bytes == 1 ? reinterpret_cast<const unsigned char*>(data)[index]
                    : reinterpret_cast<const Bits*>(data)[index];
}

NPURT_SIMT void store_bits(int bytes, char* data, Long index, Bits bits) {
  if (bytes == 4) {
    reinterpret_cast<unsigned*>(data)[index] = static_cast<unsigned>(bits);
  } else if (bytes == 2) {
    reinterpret_cast<unsigned short*>(data)[index] = static_cast<unsigned short>(bits);
  } else if (bytes == 1) {
    data[index] = static_cast<char>(bits);
  } else {
    reinterpret_cast<Bits*>(data)[index] = bits;
  }
}

NPURT_SIMT float float_of(const Element& element, Bits bits) {
  return simt::as_float(simt::widen(element.type, static_cast<simt::Word>(bits)));
}

NPURT_SIMT Long integer_of(const Element& element, Bits bits) {
  const int unused = element.is_signed ? 64 - 8 * element.bytes : 0;
  return static_cast<Long>(bits << unused) >> unused;
}

NPURT_SIMT float load_float(const Element& element, const char* data, Long index) {
  return float_of(element, load_bits(element.bytes, data, index));
}

NPURT_SIMT Long load_integer(const Element& element, const char* data, Long index) {
  return integer_of(element, load_bits(element.bytes, data, index));
}

inline constexpr Bits kNanOrder = 0xffffffff;

// A number that orders as the element does, and has 32 bits unless that has more. The zeros are equal, and
// NaN is largest.
NPURT_SIMT Bits order_of(const Element& element, Bits bits) {
  if (!element.is_float) return element.is_signed ? bits ^ Bits { 1 } << (8 * element.bytes - 1) : bits;
  constexpr simt::Word kSign = 0x80000000;
  const simt::Word word = simt::widen(element.type, static_cast<simt::Word>(bits));
  const simt::Word magnitude = word & ~kSign;
  if (magnitude > 0x7f800000) return kNanOrder;
  return word == magnitude ? kSign + magnitude : kSign - magnitude;
}

}  // namespace npurt::cuda
