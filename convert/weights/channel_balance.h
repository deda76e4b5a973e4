// Moves magnitude between a product's input channels and the rows of its weights [K, N] before they are
// rounded. The product stays the same: the input is multiplied by a factor for each channel, and the rows are
// divided by them.
//
// A feature in natural units, such as a price among standardised features, meets a row of tiny weights. A
// shared scale would round that row to zero, and the other features too. The weights alone show this, so no
// guess about the inputs is involved.
#pragma once

#include <span>
#include <vector>

#include "formats/tensor.h"

namespace npurt {

struct BalancedWeights {
  Tensor matrix;
  Tensor factors;                 // [K]; without data where all would be 1.
  std::vector<float> importance;  // For encode_weights(); may be empty.
};

// In both functions the weights are finite, and `powers` is empty or what observe_activations() found.

// For formats with groups, and narrow floats: rows far from the median are brought to it.
BalancedWeights balance_outlying_rows(const Tensor& weights, std::span<const float> powers);

// For one scale a token and one a column. All rows are brought to one size as in SmoothQuant, and then mixed
// by a Hadamard transform as in QuaRot, so that no single number sets a scale. The factors are QuantMatMul's
// rotation factors.
BalancedWeights balance_and_rotate(const Tensor& weights, std::span<const float> powers);

}  // namespace npurt
