// Takes indices below 2^31 apart without a division.
#pragma once

#include "backends/simt/machine.h"

namespace npurt::cuda {

// Takes the fastest digit off `number`.
NPURT_SIMT int take_digit(simt::Word& number, const simt::Divisor& size) {
  const simt::Word rest = divide(number, size);
  const simt::Word digit = number - rest * size.value;
  number = rest;
  return static_cast<int>(digit);
}

// On the host: how many parts of that size cover the whole.
inline simt::Long parts_of(simt::Long whole, simt::Long part) { return (whole + part - 1) / part; }

}  // namespace npurt::cuda
