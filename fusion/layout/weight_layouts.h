// The layouts that weights are stored in, so that kernels compute straight from the mapped file.
// Each is a list of panels [depth][16]: one for every 16 output channels or columns. Where elements are
// integers or narrower than a byte, a column has four bytes of consecutive depths at a time.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace npurt {

inline constexpr int64_t kBlock = 16;

// Whether a ConvTranspose's groups are too small to be worth a product each. Its weights have fixed sizes.
bool has_narrow_groups(const Graph& graph, const Node& node);

struct WeightLayout {
  Layout layout;
  std::string_view name;
};

// Empty where the operand stays plain.
std::optional<WeightLayout> weight_layout(const Node& node, size_t input, DType dtype, int rank);

// Stores each constant in the layout that its consumer wants, in subgraphs too. None stays column-major.
void pack_weights(Graph& graph, ThreadPool* pool = nullptr);

}  // namespace npurt
