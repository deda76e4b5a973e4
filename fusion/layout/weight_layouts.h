// Stores weights in the layouts that kernels name, so that they compute straight from the mapped file.
#pragma once

#include "fusion/target.h"

namespace npurt {

class ThreadPool;

// The channels in a block of an image, and the columns in a panel of weights.
inline constexpr int64_t kBlock = 16;

// Whether a ConvTranspose's groups are too small to be worth a product each. Its weights have fixed sizes.
bool has_narrow_groups(const Graph& graph, const Node& node);

// The axes [first, end) in their order, and then `inner`.
Layout axes_then(int first, int end, const Layout& inner);

// A WeightLayoutRule: input 1, if it is float32 matrices, is in FRACTAL_NZ. That is a panel [depth][16] for
// every 16 columns, with the depth padded to a multiple of 16.
std::optional<WeightLayout> matrices_in_fractal_nz(const Node& node, size_t input, DType dtype, int rank);

// Stores each constant in the layout that the target's kernel for its consumer names, in subgraphs too. None
// stays column-major.
void pack_weights_for(const Target& target, Graph& graph, ThreadPool* pool = nullptr);

}  // namespace npurt
