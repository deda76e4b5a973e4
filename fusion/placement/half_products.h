// Which products of a model in a half type a device may multiply in 16 bits.
//
// widen_halves() leaves them in float32, and their factors may then exceed float16's range. Those factors
// that provably do not are stored in 16 bits again, by narrow_buffers(). So are the rows that a matrix of
// weights multiplies, after each has been scaled into that range.
#pragma once

#include <optional>

#include "fusion/plan.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// Remembers the dtype that the model declared, if the node is a product, a convolution or an attention.
void note_half_product(Node& node, DType declared);
// Decides for each node with that note. The graph's values have their dtypes and sizes.
void choose_half_factors(Graph& graph, ShapeEnv& env);

// Whether the node has that note. TF32 then keeps all the bits that the model declared for its factors.
bool is_half_product(const Node& node);
// The half type in which a node's factor may be stored, if there is one.
std::optional<DType> half_factor_dtype(const Node& node, int factor);

// In which a device's kernel multiplies the step's factors. `storage` is Target::storage_dtype().
DType factor_dtype(const Plan& plan, const Step& step, DType storage);
// In which a MatMul gives its sums to the epilogue. They stay float32 unless they are about to be stored in
// `storage` anyway, with no scale applied first.
DType matmul_result_dtype(const Plan& plan, const Step& step, DType storage);

}  // namespace npurt
