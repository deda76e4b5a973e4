#include "graph/compose/rotary.h"

#include "graph/ops/nn/rotary.h"

namespace npurt::compose {
namespace {

// Each angle for both elements of its pair.
ValueId for_both(Composer& graph, ValueId angles, bool interleaved) {
  if (!interleaved) return graph.concat({angles, angles}, -1);
  const ValueId column = graph.unsqueeze(angles, {-1});
  const ValueId width = graph.with_scalar("Mul", graph.size_list(angles, -1), 2);
  return graph.reshape(graph.concat({column, column}, -1), graph.concat({graph.shape(angles, 0, -1), width}));
}

}  // namespace

ValueId rotate(Composer& graph, ValueId x, Angles angles, int64_t rotated, bool interleaved) {
  const bool whole = rotated == 0 || graph.known_size(x, -1) == rotated;
  const RotaryMode mode = interleaved ? RotaryMode::kInterleave : RotaryMode::kHalf;
  const ValueId part = whole ? x : graph.slice(x, -1, 0, rotated);
  const ValueId cos = for_both(graph, angles.cos, interleaved);
  const ValueId sin = for_both(graph, angles.sin, interleaved);
  const ValueId y = graph.add("Rotary", {part, cos, sin}, {{"mode", static_cast<int64_t>(mode)}});
  return whole ? y : graph.concat({y, graph.slice(x, -1, rotated, kToEnd)}, -1);
}

}  // namespace npurt::compose
