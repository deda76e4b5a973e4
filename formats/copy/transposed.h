// The transpose of a matrix of any dtype, as a new tensor.
#pragma once

#include "formats/stored_tensor.h"

namespace npurt {

inline Tensor transposed(const Tensor& matrix) {
  const StoredTensor columns = store_as(matrix, describe(matrix.dtype, matrix.shape, Layout{{1}, {0}}));
  return {
      matrix.dtype, {matrix.shape[1], matrix.shape[0]}, const_cast<std::byte*>(columns.data), columns.owner};
}

}  // namespace npurt
