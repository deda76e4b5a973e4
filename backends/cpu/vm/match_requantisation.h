// Recognises an epilogue that simd/requantise.h can run.
#pragma once

#include <optional>

#include "backends/cpu/simd/requantise.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

struct RequantisingProgram {
  Requantisation steps;
  // Among the program's addresses.
  int residual = -1;
  int target = -1;
};

std::optional<RequantisingProgram> match_requantisation(const dvm::Program& program);

}  // namespace npurt::cpu
