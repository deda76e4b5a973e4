// Rows of floats to bytes, with the same bits as the reference gives.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct RowQuantizer {
  // Quantizes each `group` elements to int8 by their own scale, max |x| / 127; the last group may be shorter.
  // A group with a NaN or an infinity has such a scale, and zeros. Each byte is stored XOR `flip`, so 0x80
  // makes it unsigned with the zero point 128. `sums`, unless null, gets each group's sum of int8 values.
  void (*by_groups)(const float* x, int64_t count, int64_t group, uint8_t flip, uint8_t* bytes, float* scales,
                    int32_t* sums);
  // out = hadamard_transform() of x times the factors.
  void (*rotate)(const float* x, const float* factors, int64_t count, float* out);
};

RowQuantizer row_quantizer(Isa isa);

}  // namespace npurt::cpu
