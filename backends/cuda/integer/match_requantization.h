// Finds an epilogue that the integer kernels can run themselves.
#pragma once

#include <optional>

#include "backends/cuda/integer/integer_product.h"
#include "backends/simt/bound_program.h"

namespace npurt::cuda {

// Both places are dense.
struct RequantizingEpilogue {
  Requantization chain;  // Without the residual's address.
  std::optional<simt::Place> residual;
  simt::Place target;
};

// For a result of float32.
std::optional<RequantizingEpilogue> match_requantization(const simt::BoundProgram& epilogue);

}  // namespace npurt::cuda
