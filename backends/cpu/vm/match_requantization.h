// Recognises an epilogue that gemm/simd/requantize.h can run.
#pragma once

#include <optional>

#include "backends/cpu/gemm/simd/requantize.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

struct RequantizingProgram {
  Requantization steps;
  // Among the program's addresses.
  int residual = -1;
  int target = -1;
};

std::optional<RequantizingProgram> match_requantization(const dvm::Program& program);

}  // namespace npurt::cpu
