// The right operand of a product, as warp_product.h takes it.
#pragma once

#include <utility>

#include "backends/simt/bound_program.h"

namespace npurt::cuda {

// Matrices [..., depth, columns] as a view [..., columns, depth]. The planner stores weights so that it is
// dense.
inline simt::Operand with_depth_last(simt::Operand matrices) {
  for (Shape* numbers : {&matrices.sizes, &matrices.place.strides})
    std::swap(numbers->back(), numbers->end()[-2]);
  return matrices;
}

}  // namespace npurt::cuda
