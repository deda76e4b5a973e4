// Finds an epilogue that gemm/simd/requantize.h can run, from the Quantize and Dequantize nodes of its step.
#pragma once

#include <optional>

#include "backends/cpu/gemm/simd/requantize.h"
#include "fusion/plan.h"

namespace npurt::cpu {

struct RequantizingProgram {
  Requantization steps;
  // Among the program's addresses.
  int residual = -1;
  int target = -1;
};

std::optional<RequantizingProgram> match_requantization(const Plan& plan, const Step& step);

}  // namespace npurt::cpu
