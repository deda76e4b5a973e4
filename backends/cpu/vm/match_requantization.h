// Finds an epilogue, or an elementwise kernel, that the passes of gemm/simd/requantize.h can run.
//
// Whatever depends on one byte alone, as an activation between two quantizations does, becomes a table of 256
// entries. The VM fills it from the same instructions, so it holds the bits that they would give.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/gemm/simd/requantize.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

struct RequantizingProgram {
  // Where a value lies. With neither, it is the kernel's result.
  struct Place {
    bool is_result() const { return address < 0 && slot < 0; }

    int address = -1;  // Of the bytecode.
    int slot = -1;     // A panel of bytes in the scratch.
  };
  struct Pass {
    std::optional<Requantization> steps;  // Without them it looks bytes up.
    std::vector<std::byte> table;
    Place source;
    Place operand;
    Place target;
  };

  std::vector<Pass> passes;
  int slots = 0;
};

std::optional<RequantizingProgram> match_requantization(const dvm::Program& program, Isa isa);

}  // namespace npurt::cpu
